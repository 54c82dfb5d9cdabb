"""The ``caboil-tune`` application: config -> study -> workers. Only the command is public."""
