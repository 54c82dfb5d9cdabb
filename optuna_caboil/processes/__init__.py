"""Child processes: the one launcher of workers and of ranks."""
