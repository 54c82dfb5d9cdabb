"""What a search starts from: the task's own values, and earlier studies."""
