"""Workers: who may start a trial, where it runs, and what happens when it fails."""
