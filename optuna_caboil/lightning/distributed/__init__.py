"""Trials that several devices train together, with DDP."""
