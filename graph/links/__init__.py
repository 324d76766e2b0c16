"""A graph's edges as things to predict. `preparing.py` is where to start."""
