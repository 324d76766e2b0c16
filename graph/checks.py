"""Turning users' arrays into tensors that kernels can trust."""

import warnings
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from sagehop.runtime import InputError

MAX_NODES = 2**31 - 1  # node ids are int32; edge positions are int64
MAX_CLASSES = 100_000
UNLABELLED = -1
SLICE = 1 << 22  # elements examined at once, where a check needs a temporary


def as_tensor(values: Any, name: str) -> Tensor:
    """A dense tensor of real numbers, sharing the input's memory where it can."""
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
            if array.dtype.kind == "u":  # torch cannot compare most unsigned types
                array = array.astype(np.int64)
            with warnings.catch_warnings(action="ignore"):  # about read-only arrays, which we only read
                values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), "C"))
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from error
    if values.is_complex():
        raise InputError(f"{name} must hold real numbers, not {values.dtype}.")
    if values.dtype in (torch.uint16, torch.uint32, torch.uint64):
        values = values.long()
    dense = values if values.layout == torch.strided else values.to_dense()
    if dense.is_inference() and not torch.is_inference_mode_enabled():
        dense = dense.clone()  # gains the version counter that an `EditTracker` reads
    return dense.detach().as_subclass(Tensor)


def as_integers(values: Any, name: str, dims: int = 1) -> Tensor:
    """Whole numbers as int32 or int64. Floats pass only if they are whole."""
    tensor = as_tensor(values, name)
    if tensor.dim() != dims:
        raise InputError(f"{name} must have {dims} dimension(s), but has the shape {tuple(tensor.shape)}.")
    if tensor.dtype == torch.bool:
        raise InputError(f"{name} must hold integers, not booleans.")
    if tensor.is_floating_point():
        _refuse(tensor, ~tensor.isfinite() | (tensor != tensor.round()), name, "which is not a whole number")
        exact = 2 / torch.finfo(tensor.dtype).eps
        _refuse(tensor, tensor.abs() > exact, name, f"which {tensor.dtype} may have rounded; pass integers")
    return (tensor if tensor.dtype == torch.int32 else tensor.long()).contiguous()


def check_ids(ids: Tensor, count: int, name: str) -> None:
    """Refuse an id outside `range(count)`."""
    if ids.numel():
        low, high = map(int, torch.aminmax(ids))
        if low < 0 or high >= count:
            bad = (ids < 0) if low < 0 else (ids == high)
            reason = "which is negative" if low < 0 else f"which is out of range for {count:,} nodes"
            _refuse(ids, bad, name, reason)


def as_nodes(values: Any, count: int, name: str) -> Tensor:
    """Node ids as int64, from ids or from a boolean mask."""
    tensor = as_tensor(values, name)
    if tensor.dtype == torch.bool:
        if tensor.shape != (count,):
            raise InputError(
                f"The mask {name} must have one entry for each of the {count:,} nodes, but has the shape "
                f"{tuple(tensor.shape)}."
            )
        return tensor.nonzero()[:, 0]
    ids = as_integers(tensor, name)
    check_ids(ids, count, name)
    return ids.long()


def as_csr(indptr: Any, indices: Any, num_sources: int | None = None) -> tuple[Tensor, Tensor]:
    """Checked int64 offsets and int32 source ids. The matrix is square unless `num_sources` is given."""
    indptr, indices = as_integers(indptr, "indptr").long(), as_integers(indices, "indices")
    check_csr(indptr, indices, len(indptr) - 1 if num_sources is None else num_sources)
    return indptr, indices.int()


def check_csr(indptr: Tensor, indices: Tensor, num_sources: int) -> None:
    if max(num_sources, len(indptr) - 1) > MAX_NODES:
        raise InputError(f"A graph can have at most {MAX_NODES:,} nodes.")
    if indptr.device != indices.device:
        raise InputError(f"indptr is on {indptr.device}, but indices is on {indices.device}.")
    if len(indptr) == 0 or indptr[0] != 0:
        raise InputError("indptr must start with 0.")
    if len(drops := (indptr[1:] < indptr[:-1]).nonzero()):
        at = int(drops[0]) + 1
        raise InputError(f"indptr decreases at position {at}, from {int(indptr[at - 1])} to {int(indptr[at])}.")
    if indptr[-1] != len(indices):
        raise InputError(f"indptr ends with {int(indptr[-1])}, but must end with len(indices), {len(indices)}.")
    check_ids(indices, num_sources, "indices")


def refuse_edited(indptr: Tensor, indices: Tensor, num_sources: int) -> NoReturn:
    """Name the fault in rows that once passed `check_csr`, and in which a kernel has since met a bad index."""
    check_csr(indptr, indices, num_sources)
    raise InputError("indptr or indices were edited while they were being read.")


def as_labels(values: Any, regression: bool = False) -> Tensor:
    """`y` in one of `Graph`'s forms. Outside a regression NaN becomes `UNLABELLED`. One column counts as a vector."""
    y = as_tensor(values, "y")
    if y.dim() == 2 and y.size(1) == 1:
        y = y[:, 0]
    if regression:
        return y.double().contiguous()
    several = y.dim() == 2 and y.size(1) > 0
    if y.is_floating_point():
        y = y.masked_fill(y.isnan(), UNLABELLED)
    elif not several:
        y = y.long()
    if not several:
        return as_integers(y, "y").long()
    if y.dtype != torch.bool:
        _refuse(y, (y != 0) & (y.abs() != 1), "y", "but y with several columns must hold zeros and ones")
    return y.to(torch.int8).contiguous()


def is_unlabelled(y: Tensor) -> Tensor:
    return y.isnan() if y.is_floating_point() else (y[:, 0] if y.dim() == 2 else y) == UNLABELLED


def check_labels(y: Tensor) -> None:
    if y.is_floating_point():
        _refuse(y, y.isinf(), "y", "but a target must be finite, or NaN for an unlabelled node")
    elif y.dim() == 2:
        _check_label_sets(y)
    else:
        _refuse(y, y < UNLABELLED, "y", f"but classes count from 0, and {UNLABELLED} means unlabelled")
        _refuse(y, y >= MAX_CLASSES, "y", f"but classes count from 0, and the limit is {MAX_CLASSES:,} classes")


def _check_label_sets(y: Tensor) -> None:
    """By each node's least and greatest label, as masks of the whole would take several times its memory."""
    if y.numel() == 0:
        return
    least, greatest = y.amin(1), y.amax(1)
    labelled, unlabelled = (least >= 0) & (greatest <= 1), (least == UNLABELLED) & (greatest == UNLABELLED)
    if not (labelled | unlabelled).all():
        fitting = torch.where(y[:, :1] == UNLABELLED, y == UNLABELLED, (y == 0) | (y == 1))
        _refuse(y, ~fitting, "y", f"but a node's labels are zeros and ones, or else all {UNLABELLED}")


def check_finite(x: Tensor) -> None:
    if x.numel() == 0 or all(bound.isfinite() for bound in torch.aminmax(x)):
        return
    rows = max(1, SLICE // x.size(1))
    for start in range(0, len(x), rows):
        if len(bad := (~x[start : start + rows].isfinite()).nonzero()):
            node, column = start + int(bad[0, 0]), int(bad[0, 1])
            raise InputError(
                f"x[{node}, {column}] is {float(x[node, column])} in {x.dtype}. Features must be finite: "
                "fill in or remove NaN and infinite values."
            )


def _refuse(values: Tensor, bad: Tensor, name: str, reason: str) -> None:
    if bad.any():
        at = bad.nonzero()[0].tolist()
        raise InputError(f"{name}{at} is {values[tuple(at)].item()}, {reason}.")
