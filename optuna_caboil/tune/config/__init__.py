"""The command line and task files, read into typed settings."""
