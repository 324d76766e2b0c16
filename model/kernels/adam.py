"""What defines Adam's update of some rows of a table, for every implementation of the kernels."""

from typing import NamedTuple

from torch import Tensor

# Those of torch's `SparseAdam`.
MEAN_DECAY = 0.9
SQUARE_DECAY = 0.999
EPSILON = 1e-8


class AdamTables(NamedTuple):
    """float32 (rows, width) each: the weights, and the running means of their gradient and of its square."""

    weight: Tensor
    mean: Tensor
    square: Tensor
