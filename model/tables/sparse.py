"""Features that are nearly all zeros. They are multiplied as they are, and only the products are dense."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sagehop.graph import SparseRows
from sagehop.model import ops
from sagehop.model.kernels import Activation, cpu_bags
from sagehop.model.kernels.dropout import LANES
from sagehop.model.scaling import FeatureScaling
from sagehop.model.tables.dense import SCALED_AT_ONCE, moved
from sagehop.model.tables.table import FeatureTable
from sagehop.runtime import backends
from sagehop.runtime.hashing import draw_tensor

if TYPE_CHECKING:
    from scipy.sparse import csc_array

ROW_ELEMENTS = 128  # that a row counts as when a table is cut into runs
EDITED_CELL_BYTES = 48  # a cell's copy, and the int64 temporaries of its dropout


class SparseTable(FeatureTable):
    """All the rows of `matrix`, or a selection of them. Selecting copies nothing."""

    is_sparse = True

    def __init__(self, matrix: SparseRows, selection: Tensor | None = None) -> None:
        self._matrix = matrix
        self._selection = selection
        self.shape = (len(matrix if selection is None else selection), matrix.width)
        self.dtype = matrix.dtype
        self.device = matrix.device

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self._matrix.indptr, self._matrix.indices, self._matrix.values

    def take(self, rows: Tensor) -> "SparseTable":
        return SparseTable(self._matrix, rows if self._selection is None else self._selection[rows])

    def dense(self) -> Tensor:
        return self._compact().to_dense()

    def linear(self, weight: Tensor) -> Tensor:
        self._matrix.check()
        dtype = ops.compute_dtype(weight.dtype, weight.device)
        if backends.on_numba(self._matrix.values, weight, weight.new_empty(0, dtype=dtype)):
            rows = self._selection
            if rows is None:
                rows = torch.arange(len(self), dtype=torch.int32, device=self.device)
            return _SparseLinear.apply(weight, self._matrix, rows, dtype)
        matrix = self._compact()
        matrix.check_indices()
        sums = torch.nn.functional.embedding_bag(
            matrix.indices.long(),
            weight.T.contiguous(),
            offsets=matrix.indptr[:-1],
            mode="sum",
            per_sample_weights=matrix.values.to(weight),
        )
        return sums.to(dtype)

    def column_magnitudes(self) -> Tensor:
        matrix = self._compact()
        matrix.check_indices()
        magnitudes = matrix.values.new_zeros(self.width)
        for columns, values in _in_pieces(matrix.indices, matrix.values):
            magnitudes.scatter_reduce_(0, columns.long(), values.abs(), "amax")
        return magnitudes

    def by_column(self) -> "csc_array":
        from scipy.sparse import csr_array

        matrix = self._compact().to("cpu")
        matrix.check_indices()
        arrays = matrix.values.numpy(), matrix.indices.numpy(), matrix.indptr.numpy()
        columns = csr_array(arrays, self.shape).tocsc()
        columns.eliminate_zeros()
        return columns

    def scaled(self, scaling: FeatureScaling) -> "SparseTable":
        matrix = self._compact()
        matrix.check_indices()
        place_of_column = torch.full((self.width,), -1, device=self.device)
        place_of_column[scaling.columns.to(self.device)] = torch.arange(len(scaling.columns), device=self.device)
        scaled = matrix.values.clone()
        for columns, values in _in_pieces(matrix.indices, scaled):
            places = place_of_column[columns]
            cells = (places >= 0).nonzero()[:, 0]
            values[cells] = scaling(values[cells], places[cells])
        return SparseTable(matrix.with_values(scaled))

    def normalized(self) -> "SparseTable":
        return SparseTable(self._compact().normalized())

    def dropped(self, dropout: Activation) -> "SparseTable":
        matrix = self._compact()
        matrix.check_indices()
        nodes = torch.arange(len(self), device=self.device) if dropout.nodes is None else dropout.nodes.long()
        streams = torch.repeat_interleave(draw_tensor(dropout.key, nodes), matrix.indptr.diff())
        columns = matrix.indices.long()
        words = draw_tensor(streams, columns // LANES)
        lanes = (words >> (16 * (columns % LANES))) & 0xFFFF
        values = torch.where(lanes >= dropout.threshold, matrix.values * dropout.scale, 0)
        return SparseTable(matrix.with_values(values))

    def placed(self, device: torch.device, *, in_host: bool, dtype: torch.dtype = torch.float32) -> "SparseTable":
        """Its values stay float32."""
        if self.device == device and not in_host:
            return self
        indptr, indices, values = (moved(tensor, device, in_host=in_host) for tensor in self.tensors)
        return SparseTable(SparseRows(indptr, indices, values, self.width), self._selection)

    def placed_bytes(self, dtype: torch.dtype) -> int:
        return self.nbytes

    def copy_bytes(self, rows: int) -> int:
        return EDITED_CELL_BYTES * rows * len(self._matrix.values) // max(1, len(self._matrix))

    def _compact(self) -> SparseRows:
        """Its rows as a matrix of their own."""
        return self._matrix if self._selection is None else self._matrix.take(self._selection)

    def _row_elements(self) -> int:
        return ROW_ELEMENTS


def _in_pieces(indices: Tensor, values: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(indices.split(SCALED_AT_ONCE), values.split(SCALED_AT_ONCE), strict=True)


class _SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: ops.Context, weight: Tensor, matrix: SparseRows, rows: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(rows, matrix.indptr, matrix.indices, matrix.values)  # so that autograd notices an edit
        return cpu_bags.multiply(matrix, rows, weight, dtype)

    @staticmethod
    def backward(ctx: ops.Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows = ops.saved(ctx)[0]
        return cpu_bags.multiply_back(ctx.matrix, rows, grad.contiguous()), None, None, None
