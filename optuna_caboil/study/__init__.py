"""The stored format, Optuna's private API, and the one reading of a trial."""
