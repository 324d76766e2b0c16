"""Batches of links, with their negatives. `loader.py` is where to start."""
