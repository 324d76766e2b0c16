"""What defines a hidden layer's activation, for every implementation of the kernels."""

from typing import NamedTuple

from torch import Tensor

from sagehop.runtime.hashing import Key

LANES = 4  # channels served by one 64-bit draw


class Activation(NamedTuple):
    """ReLU, then dropout at the rate `p`.

    Channel c of a row is dropped if 16-bit lane `c % 4` of `draw(draw(key, node), c // 4)` is below
    `threshold`. So the mask follows the node, whatever its row, batch, thread or device.

    Attributes:
        nodes: int32. Each row's node id. By default the row's number. On a GPU, -1 marks a row of padding,
            which comes out as zeros.
        relu: False for dropout alone.
    """

    p: float = 0.0
    key: Key = 0
    nodes: Tensor | None = None
    relu: bool = True

    @property
    def threshold(self) -> int:
        return round(self.p * 2**16)

    @property
    def scale(self) -> float:
        return 1 / (1 - self.p) if self.p < 1 else 0.0
