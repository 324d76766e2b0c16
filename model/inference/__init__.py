"""Exact inference, with every neighbour. `loop.py` is where to start."""

from sagehop.model.inference.loop import Inferred, infer, infer_by_type

__all__ = ["Inferred", "infer", "infer_by_type"]
