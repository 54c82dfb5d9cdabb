"""For each kind of project: what only a process with the user's code can tell of its config."""
