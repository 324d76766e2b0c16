"""Scoring links: embeddings, the scores of candidates, ranks and metrics. `scoring.py` is where to start."""
