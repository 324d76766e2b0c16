"""`evaluate` for a run that learned links. `evaluating.py` is where to start."""
