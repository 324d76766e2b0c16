"""What the generators of every shape share."""

import numpy as np
from numpy.random import Generator

from sagehop.graph.checks import MAX_NODES
from sagehop.runtime import InputError
from sagehop.runtime.limits import free_memory

MIN_SCALE = 0.001
CHUNK = 1 << 21  # values drawn at once


def check_request(scale: float, seed: int, nodes: int, nbytes: int) -> None:
    """`nodes` and `nbytes` are the graph's nodes and the memory that making it takes, at scale 1."""
    if not MIN_SCALE <= scale <= MAX_NODES / nodes:
        raise InputError(f"The scale must be between {MIN_SCALE} and {MAX_NODES // nodes}, not {scale}.")
    if seed < 0:
        raise InputError(f"The seed must not be negative, but is {seed}.")
    needed = scale * nbytes
    free = free_memory()
    if needed > free:
        raise InputError(f"Scale {scale} needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free.")


def measurements(rng: Generator, classes: np.ndarray, num_classes: int, width: int, signal: float) -> np.ndarray:
    """A row of features for each of `classes`: noise of deviation 1, about a class mean of deviation `signal`."""
    means = signal * rng.standard_normal((num_classes, width), np.float32)
    x = rng.standard_normal((len(classes), width), np.float32)
    rows = CHUNK // width
    for start in range(0, len(classes), rows):
        x[start : start + rows] += means[classes[start : start + rows]]
    return x
