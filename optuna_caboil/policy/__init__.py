"""The decisions, free of Optuna and Lightning. Each reads the forecast in `models`.

`stop` says when a run ends, `next` what runs next, and `settings` holds their numbers. `settled`
says when a search ends, and `published` is BOIL's own way of choosing a run's length.
"""
