"""The project that is any command: it is given arguments, and prints its scores."""
