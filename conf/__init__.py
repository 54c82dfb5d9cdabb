"""Hydra config groups, installed as ``optuna_caboil.conf``."""
