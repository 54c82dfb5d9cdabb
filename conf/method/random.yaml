# Random search, with full runs.
name: random
