"""For each kind of task: how parameters become a program and its arguments."""
