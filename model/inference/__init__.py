"""Exact inference, with every neighbour. `loop.py` is where to start."""

from sagehop.model.inference.loop import Inferred, infer, infer_by_type, infer_in_parts

__all__ = ["Inferred", "infer", "infer_by_type", "infer_in_parts"]
