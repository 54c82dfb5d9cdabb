"""A command's run."""
