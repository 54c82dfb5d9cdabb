"""The database, its studies, and trials that are run again."""
