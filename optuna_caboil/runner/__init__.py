"""All that runs inside a trial's process: one job in, steps out, a verdict back."""
