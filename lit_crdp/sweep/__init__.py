"""Optuna sweeps over the settings of `fit`. `search` and what it imports need no torch."""
