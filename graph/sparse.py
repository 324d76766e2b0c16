"""Features that are nearly all zeros, such as bags of words."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeGuard

import torch
from numpy import ndarray
from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph import checks
from sagehop.graph.edits import EditTracker
from sagehop.runtime import InputError
from sagehop.runtime.limits import free_memory

if TYPE_CHECKING:
    from scipy.sparse import sparray

LARGE = 1 << 26  # cells; a smaller table is cheap dense, where the products skip its zeros too
DENSITY = 0.05  # the share of nonzero cells below which a large table is kept sparse


def is_cheaper(rows: int, width: int, nonzeros: int) -> bool:
    """Whether such a table is better kept sparse."""
    return rows * width > LARGE and nonzeros < DENSITY * rows * width


def is_best_kept_sparse(matrix: object) -> bool:
    """Whether a user's array is a sparse matrix, SciPy's or torch's, for which `is_cheaper` holds."""
    if _is_scipy(matrix):
        nonzeros = matrix.nnz
    elif isinstance(matrix, Tensor) and matrix.layout != torch.strided:
        nonzeros = matrix._nnz()  # noqa: SLF001 (torch has no public name for it)
    else:
        return False
    return len(matrix.shape) == 2 and is_cheaper(matrix.shape[0], matrix.shape[1], int(nonzeros))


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
    def from_matrix(cls, matrix: "sparray | Tensor") -> "SparseRows":
        """From a SciPy matrix, or a tensor of any layout. Cells that are given twice are added up."""
        parts = _csr_of_scipy(matrix) if _is_scipy(matrix) else _csr_of_tensor(torch.as_tensor(matrix))
        indptr, indices, values = (checks.as_tensor(part, "x") for part in parts)
        width = matrix.shape[1]
        checks.check_ids(indices, width, "x's columns")
        table = cls(indptr.long(), indices.int(), values.float(), width)
        table.check()
        return table

    def check(self, *, afresh: bool = False) -> None:
        """Raise `InputError` unless all that the class promises holds. `afresh` is as in `Graph.check`."""
        parts = self.indptr, self.indices, self.values
        if not afresh and self._edits.is_unchanged(*parts):
            return
        for part, dtype in zip(parts, (torch.int64, torch.int32, torch.float32), strict=True):
            if part.dtype != dtype or part.dim() != 1 or not part.is_contiguous() or part.device != self.device:
                raise InputError("Sparse features need int64 indptr, int32 indices and float32 values, on one device.")
        if len(self.values) != len(self.indices):
            raise InputError(f"Sparse features have {len(self.indices)} indices, but {len(self.values)} values.")
        checks.check_csr(self.indptr, self.indices, self.width)
        not_finite = (~self.values.isfinite()).nonzero()
        if len(not_finite):
            cell = not_finite[0]
            node = int(torch.searchsorted(self.indptr, cell, right=True)) - 1
            column = int(self.indices[cell])
            value = float(self.values[cell])
            raise InputError(f"x[{node}, {column}] is {value}. Features must be finite.")
        self._edits.mark_checked(*parts)

    def check_indices(self) -> None:
        """As `check`, but it also sees an edit through NumPy. It reads every index, as work on all rows does."""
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
        values = self.values.to(device)
        if values is self.values:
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
        pieces = []
        for start in range(0, max(1, len(self)), count):
            offsets = self.indptr[start : start + count + 1]
            cells = slice(offsets[0], offsets[-1])
            pieces.append(self._trusted(offsets - offsets[0], self.indices[cells], self.values[cells]))
        return pieces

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
        size = self.dtype.itemsize * self.shape.numel()
        if self.device.type == "cpu" and size > LARGE and size > free_memory():
            raise InputError(
                f"{len(self):,} rows of these sparse features take {size / 1e9:,.1f} GB dense, which is not free. "
                "GraphSAGE keeps them sparse with the aggregators mean and sum."
            )
        rows = torch.repeat_interleave(self.indptr.diff())
        columns = self.indices.long()
        return self.values.new_zeros(self.shape).index_put_((rows, columns), self.values, accumulate=True)

    def __getitem__(self, rows: Tensor | ArrayLike | slice) -> Tensor:
        if isinstance(rows, slice):
            ids = torch.arange(*rows.indices(len(self)))
        elif isinstance(rows, list) and not rows:
            ids = torch.empty(0, dtype=torch.int64)  # `as_tensor` would make it float
        else:
            ids = torch.as_tensor(rows)
        dense = self.take(ids.to(self.device).reshape(-1)).to_dense()
        return dense if ids.dim() else dense[0]

    def _trusted(self, indptr: Tensor, indices: Tensor, values: Tensor) -> "SparseRows":
        """A table of this width, from arrays that are right by construction."""
        table = SparseRows(indptr, indices, values, self.width)
        table._edits.mark_checked(indptr, indices, values)
        return table

    def __repr__(self) -> str:
        return f"SparseRows(shape={tuple(self.shape)}, nonzeros={len(self.values)})"


def _is_scipy(matrix: object) -> TypeGuard["sparray"]:
    """Without importing SciPy, which is slow to load."""
    return hasattr(matrix, "tocsr")


def _csr_of_scipy(matrix: "sparray") -> tuple[ndarray, ndarray, ndarray]:
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()  # it may be the user's own matrix
        rows.sum_duplicates()
    return rows.indptr, rows.indices, rows.data


def _csr_of_tensor(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    cells = matrix.detach().to_sparse().coalesce()
    rows, columns = cells.indices()
    indptr = torch.searchsorted(rows, torch.arange(len(cells) + 1, device=rows.device))
    return indptr, columns, cells.values()
