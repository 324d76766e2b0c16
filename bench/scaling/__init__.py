"""Sweeps of one thing at a time, their results and their report."""
