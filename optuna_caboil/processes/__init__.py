"""Child processes: starting and ending them, and what a trial leaves in one."""
