"""Tables, figures and a report from stored Optuna studies."""
