"""Exact inference, with every neighbour. `loop.py` is where to start."""

from sagehop.model.inference.loop import Inferred, infer

__all__ = ["Inferred", "infer"]
