"""Timing sagehop beside its peers. Peers' interpreters import this package, so it imports nothing."""
