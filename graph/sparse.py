"""Features that are nearly all zeros, such as bags of words."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sagehop.graph import checks
from sagehop.graph.edits import EditTracker
from sagehop.runtime import InputError
from sagehop.runtime.limits import free_memory

LARGE = 1 << 26  # cells; a smaller table is cheap dense, where the products skip its zeros too
DENSITY = 0.05


def is_cheaper(rows: int, width: int, nonzeros: int) -> bool:
    """Whether such a table is better kept sparse."""
    return rows * width > LARGE and nonzeros < DENSITY * rows * width


@dataclass(frozen=True, eq=False, repr=False)
class SparseRows:
    """A table in CSR form, which `GraphSAGE` multiplies as it is. `x[ids]` gives those rows as a dense tensor.

    Attributes:
        indptr: int64 (N + 1,). Row v's cells are positions `indptr[v]` to `indptr[v + 1]`.
        indices: int32. Each cell's column, none twice in a row.
        values: float32. Each cell's value.
        width: The number of columns.
    """

    indptr: Tensor
    indices: Tensor
    values: Tensor
    width: int
    _edits: EditTracker = dataclasses.field(default_factory=EditTracker, init=False)

    @classmethod
    @torch.inference_mode(False)
    def from_matrix(cls, matrix: Any) -> "SparseRows":
        """From a SciPy matrix, or a tensor of any layout. Cells that are given twice are added up."""
        if hasattr(matrix, "tocsr"):
            if not (matrix := matrix.tocsr()).has_canonical_format:
                (matrix := matrix.copy()).sum_duplicates()
            parts = matrix.indptr, matrix.indices, matrix.data
        else:
            cells = torch.as_tensor(matrix).detach().to_sparse().coalesce()
            rows, columns = cells.indices()
            parts = torch.searchsorted(rows, torch.arange(len(cells) + 1, device=rows.device)), columns, cells.values()
        indptr, indices, values = (checks.as_tensor(part, "x") for part in parts)
        checks.check_ids(indices, matrix.shape[1], "x's columns")
        (x := cls(indptr.long(), indices.int(), values.float(), matrix.shape[1])).check()
        return x

    def check(self, *, afresh: bool = False) -> None:
        """Raise `InputError` unless all that the class promises holds. `afresh` is as in `Graph.check`."""
        parts = self.indptr, self.indices, self.values
        if not afresh and self._edits.is_unchanged(*parts):
            return
        forms = [(part.dtype, part.dim(), part.is_contiguous(), part.device) for part in parts]
        if forms != [(dtype, 1, True, self.device) for dtype in (torch.int64, torch.int32, torch.float32)]:
            raise InputError("Sparse features need int64 indptr, int32 indices and float32 values, on one device.")
        if len(self.values) != len(self.indices):
            raise InputError(f"Sparse features have {len(self.indices)} indices, but {len(self.values)} values.")
        checks.check_csr(self.indptr, self.indices, self.width)
        if len(bad := (~self.values.isfinite()).nonzero()):
            node = int(torch.searchsorted(self.indptr, bad[0], right=True)) - 1
            column, value = int(self.indices[bad[0]]), float(self.values[bad[0]])
            raise InputError(f"x[{node}, {column}] is {value}. Features must be finite.")
        self._edits.mark_checked(*parts)

    def check_indices(self) -> None:
        """Before work on every row, beside which it is cheap to look for an edit through NumPy."""
        self.check()
        if self.device.type == "cpu":
            checks.check_csr(self.indptr, self.indices, self.width)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> torch.Size:
        return torch.Size((len(self), self.width))

    def size(self, dim: int) -> int:
        return self.shape[dim]

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes + self.values.nbytes

    def to(self, device: torch.device | str) -> "SparseRows":
        if (values := self.values.to(device)) is self.values:
            return self
        return SparseRows(self.indptr.to(device), self.indices.to(device), values, self.width)

    def take(self, rows: Tensor) -> "SparseRows":
        """These rows, still sparse."""
        self.check()
        starts = self.indptr[:-1][rows]
        ends = self.indptr[1:][rows]
        if starts.is_cpu and ((starts < 0) | (ends < starts) | (ends > len(self.indices))).any():
            checks.refuse_edited(self.indptr, self.indices, self.width)
        lengths = ends - starts
        indptr = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        cells = torch.repeat_interleave(starts - indptr[:-1], lengths)
        cells += torch.arange(len(cells), device=self.device)
        return self._trusted(indptr, self.indices.index_select(0, cells), self.values.index_select(0, cells))

    def split(self, count: int) -> list["SparseRows"]:
        """Views of `count` rows each."""
        self.check_indices()
        runs = [self.indptr[start : start + count + 1] for start in range(0, max(1, len(self)), count)]
        return [self._trusted(r - r[0], self.indices[r[0] : r[-1]], self.values[r[0] : r[-1]]) for r in runs]

    def with_values(self, values: Tensor) -> "SparseRows":
        self.check()
        return self._trusted(self.indptr, self.indices, values)

    def normalized(self) -> "SparseRows":
        """Each row divided by its L1 norm."""
        self.check_indices()
        norms = torch.segment_reduce(self.values.abs(), "sum", offsets=self.indptr).clamp(min=1e-12)
        return self.with_values(self.values / torch.repeat_interleave(norms, self.indptr.diff()))

    def to_dense(self) -> Tensor:
        self.check_indices()
        if self.device.type == "cpu" and (size := 4 * self.shape.numel()) > LARGE and size > free_memory():
            raise InputError(
                f"{len(self):,} rows of these sparse features take {size / 1e9:,.1f} GB dense, which is not free. "
                "GraphSAGE keeps them sparse with the aggregators mean and sum."
            )
        cells = torch.repeat_interleave(self.indptr.diff()), self.indices.long()
        return self.values.new_zeros(self.shape).index_put_(cells, self.values, accumulate=True)

    def __getitem__(self, rows: Any) -> Tensor:
        if isinstance(rows, slice):
            rows = torch.arange(*rows.indices(len(self)))
        rows = torch.as_tensor(rows, dtype=torch.int64 if isinstance(rows, list) and not rows else None).to(self.device)
        return self.take(rows.reshape(-1)).to_dense().reshape(*([-1] if rows.dim() else []), self.width)

    def _trusted(self, *parts: Tensor) -> "SparseRows":
        (x := SparseRows(parts[0], parts[1], parts[2], self.width))._edits.mark_checked(*parts)
        return x

    def __repr__(self) -> str:
        return f"SparseRows(shape={tuple(self.shape)}, nonzeros={len(self.values)})"


def as_features(x: Any, device: torch.device) -> Tensor | SparseRows:
    """A sparse matrix stays sparse if that is cheaper. Dense input stays dense."""
    given_sparse = hasattr(x, "tocsr") or (isinstance(x, Tensor) and x.layout != torch.strided)
    if given_sparse and len(x.shape) == 2 and is_cheaper(x.shape[0], x.shape[1], _count(x)):
        x = SparseRows.from_matrix(x)
    if isinstance(x, SparseRows):
        return x.to(device)
    return checks.as_tensor(x, "x").to(device, torch.float32).contiguous()


def _count(matrix: Any) -> int:
    return int(matrix._nnz() if isinstance(matrix, Tensor) else matrix.nnz)
