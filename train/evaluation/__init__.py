"""Judging a run: its score beside baselines, and a report. `evaluating.py` is where to start."""
