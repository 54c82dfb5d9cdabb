"""What to run next and when to stop it, free of Optuna and Lightning.

Scores are oriented so that higher is better. `stopping` and `choice` hold the whole policy, and
`settings` its numbers. `published` is BOIL's own way of choosing a run's length.
"""
