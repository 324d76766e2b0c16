"""The norms between layers."""
