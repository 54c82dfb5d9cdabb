"""The one reading of a run's scores, from what it prints and what it logs."""
