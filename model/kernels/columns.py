"""Where in a wider matrix a kernel writes."""

from typing import NamedTuple

from torch import Tensor


class Columns(NamedTuple):
    """Those of the contiguous `matrix` from `first` on. Autograd must not have seen the matrix yet."""

    matrix: Tensor
    first: int = 0
