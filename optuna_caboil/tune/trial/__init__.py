"""One child process from its start to its result, and the one reading of its scores."""
