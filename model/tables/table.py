"""What layers, inference and placement ask of a table, wherever and however its rows are kept."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from sagehop.model import ops
from sagehop.model.kernels import Activation
from sagehop.model.scaling import FeatureScaling
from sagehop.sampler import Block

if TYPE_CHECKING:
    from scipy.sparse import csc_array  # slow to import


STRIP_COLUMNS = 32  # a strip is a multiple of this, which the aggregation sums at once, or else half of it


def strip_widths(shape: tuple[int, ...], itemsize: int, most_bytes: int) -> list[int]:
    """Those of strips that take at most about `most_bytes` each."""
    rows, width = shape
    affordable = most_bytes // max(1, rows * itemsize)
    strip = max(STRIP_COLUMNS // 2, affordable // STRIP_COLUMNS * STRIP_COLUMNS)
    return [min(strip, width - left) for left in range(0, width, strip)]


class Located(NamedTuple):
    """Some rows of a table: `tensor[rows]`, or with no `rows` the tensor's first ones."""

    tensor: Tensor
    rows: Tensor | None


class Table(ABC):
    """A (rows, width) matrix. Row numbers are int32 and have been checked. On a GPU, -1 marks padding.

    Attributes:
        is_sparse: Whether it is far cheaper to multiply its rows than to make them dense.
        on_disk: Whether it is fast only for rows that lie together, and in `strips`.
        in_host: Whether a GPU reads it over its link, and so should read each row once.
        is_half: Whether it is kept narrower than its `dtype`, and so should not be made `dense` as a whole.
    """

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    is_sparse = False
    on_disk = False
    in_host = False
    is_half = False

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    @abstractmethod
    def tensors(self) -> tuple[Tensor, ...]:
        """Those that hold it in memory. The last has its values."""

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    @property
    def readable_in_place(self) -> bool:
        """Whether a training step should aggregate straight from it, rather than first copy out the batch's rows."""
        return False

    @abstractmethod
    def take(self, rows: Tensor) -> "Table":
        """These rows, in the device's own memory."""

    def run(self, start: int, stop: int) -> "Table":
        """The rows from `start` to `stop`."""
        return self.take(torch.arange(start, min(stop, len(self)), dtype=torch.int32, device=self.device))

    def runs(self, elements: int) -> Iterator["Table"]:
        """All its rows, in runs that each hold about `elements` numbers. No rows make one empty run."""
        step = max(1, elements // self._row_elements())
        for start in range(0, max(1, len(self)), step):
            yield self.run(start, start + step)

    def locate(self, rows: Tensor | None) -> Located:
        """Where a kernel can read these rows, or with None its first ones."""
        table = self if rows is None else self.take(rows)
        return Located(table.dense(), None)

    def stored(self) -> Tensor:
        """All of it as one tensor that the aggregation can read, in the type that it is kept in."""
        return self.dense()

    def aggregate(self, block: Block, reduce: str, roots: "Table | None", rows: Tensor | None) -> Tensor:
        """`[reduce(its rows over each target's edges) | roots[rows]]`, in autocast's dtype. See `ops.aggregate`."""
        x_dst, rows = (None, None) if roots is None else roots.locate(rows)
        return ops.aggregate(self.stored(), block, reduce, x_dst, rows, ops.compute_dtype(self.dtype, self.device))

    def strips(self, most_bytes: int) -> Iterator[Tensor]:
        """`stored` in the device's own memory, for as many columns at a time as fit. Each overwrites the one before."""
        stored = self.stored()
        widths = strip_widths(self.shape, stored.itemsize, most_bytes)
        buffer = stored.new_empty(len(self) * widths[0])
        for columns in stored.split(widths, dim=1):
            yield buffer[: columns.numel()].view(columns.shape).copy_(columns)

    @abstractmethod
    def dense(self) -> Tensor:
        """All of it as one tensor."""

    @abstractmethod
    def linear(self, weight: Tensor) -> Tensor:
        """`rows @ weight.T`, in autocast's dtype."""

    def _row_elements(self) -> int:
        return max(1, self.width)


class FeatureTable(Table):
    """A table that can hold a graph's features, and so be placed on a device and prepared for the first layer."""

    @abstractmethod
    def take(self, rows: Tensor) -> "FeatureTable": ...

    @abstractmethod
    def column_magnitudes(self) -> Tensor:
        """The largest magnitude in each column."""

    @abstractmethod
    def by_column(self) -> "csc_array":
        """A copy in the host's memory, with no zeros."""

    @abstractmethod
    def scaled(self, scaling: FeatureScaling) -> "FeatureTable":
        """A copy with the scaling's columns changed."""

    @abstractmethod
    def normalized(self) -> "FeatureTable":
        """Each row divided by its L1 norm."""

    @abstractmethod
    def dropped(self, dropout: Activation) -> "FeatureTable":
        """After dropout, whose mask is the same for every kind of table."""

    @abstractmethod
    def placed(self, device: torch.device, *, in_host: bool, dtype: torch.dtype = torch.float32) -> "FeatureTable":
        """For `device`'s kernels, with its memory on that device or pinned in the host's, and in `dtype` if it can."""

    @abstractmethod
    def placed_bytes(self, dtype: torch.dtype) -> int:
        """The size of what `placed` gives."""

    @abstractmethod
    def copy_bytes(self, rows: int) -> int:
        """The size of `rows` of its rows once they have been copied out and edited, with the temporaries of that."""
