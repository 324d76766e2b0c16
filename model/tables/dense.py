"""Tables that are one tensor."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sagehop.model import ops
from sagehop.model.kernels import Activation
from sagehop.model.scaling import FeatureScaling
from sagehop.model.tables.table import FeatureTable, Located
from sagehop.runtime.memory import pinned, pool

if TYPE_CHECKING:
    from scipy.sparse import csc_array

SCALED_AT_ONCE = 1 << 20  # elements, as the temporaries are float64
MOVED_AT_ONCE = 1 << 25  # elements, so that a table is never on the GPU in two types


class DenseTable(FeatureTable):
    """In its device's own memory."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self.shape = tuple(tensor.shape)
        self.dtype = tensor.dtype
        self.device = tensor.device

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self._tensor,)

    @property
    def readable_in_place(self) -> bool:
        learns = self._tensor.requires_grad and torch.is_grad_enabled()
        return self._tensor.is_contiguous() and not learns and not self.in_host

    def take(self, rows: Tensor) -> "DenseTable":
        return DenseTable(ops.take(self._tensor, rows))

    def run(self, start: int, stop: int) -> "DenseTable":
        return DenseTable(ops.prefix(self._tensor, stop) if start == 0 else self._tensor[start:stop])

    def locate(self, rows: Tensor | None) -> Located:
        return Located(self._tensor, rows)

    def stored(self) -> Tensor:
        return self._tensor

    def dense(self) -> Tensor:
        return self._tensor

    def linear(self, weight: Tensor) -> Tensor:
        return ops.linear(self._tensor.to(ops.compute_dtype(self.dtype, self.device)), weight)

    def column_magnitudes(self) -> Tensor:
        values = self._tensor.detach()
        return torch.maximum(values.amax(0), -values.amin(0))

    def by_column(self) -> "csc_array":
        from scipy.sparse import csc_array

        return csc_array(self._tensor.numpy(force=True))

    def scaled(self, scaling: FeatureScaling) -> "DenseTable":
        columns = scaling.columns.to(self.device)
        out = pool.table(*self.shape, dtype=self.dtype, device=self.device).copy_(self._tensor)
        step = max(1, SCALED_AT_ONCE // len(columns))
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            out[rows, columns] = scaling(self._tensor[rows, columns])
        return DenseTable(out)

    def normalized(self) -> "DenseTable":
        return DenseTable(torch.nn.functional.normalize(self._tensor, p=1))

    def dropped(self, dropout: Activation) -> "DenseTable":
        return DenseTable(ops.activate(self._tensor, dropout))

    def placed(self, device: torch.device, *, in_host: bool, dtype: torch.dtype = torch.float32) -> "DenseTable":
        tensor = moved(self._tensor, device, in_host=in_host, dtype=dtype)
        return PinnedTable(tensor) if in_host else DenseTable(tensor)

    def placed_bytes(self, dtype: torch.dtype) -> int:
        return self._tensor.numel() * dtype.itemsize

    def copy_bytes(self, rows: int) -> int:
        return 2 * rows * self.width * torch.float32.itemsize

    def write(self, rows: Tensor | slice, values: Tensor) -> None:
        self._tensor[rows] = values


class PinnedTable(DenseTable):
    """In host memory that a GPU reads over its link."""

    in_host = True


def moved(tensor: Tensor, device: torch.device, *, in_host: bool, dtype: torch.dtype | None = None) -> Tensor:
    """`tensor` as one of `device` and `dtype`, with its memory on the device or pinned in the host's."""
    dtype = dtype or tensor.dtype
    if tensor.device == device and not in_host:
        if tensor.dtype == dtype:
            return tensor
        return pool.table(*tensor.shape, dtype=dtype, device=device).copy_(tensor)
    allocate = pinned.empty if in_host else torch.empty
    out = allocate(*tensor.shape, dtype=dtype, device=device)
    rows_at_once = max(1, MOVED_AT_ONCE // max(1, tensor.shape[1:].numel()))
    for part, values in zip(out.split(rows_at_once), tensor.split(rows_at_once), strict=True):
        part.copy_(values.to(device))
    return out
