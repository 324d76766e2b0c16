"""Turning users' arrays into tensors that kernels can trust."""

import warnings
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from sagehop.runtime import InputError

MAX_NODES = 2**31 - 1  # node ids are int32; edge positions are int64
UNLABELLED = -1
SLICE = 1 << 22  # elements examined at once, where a check needs a temporary


def as_tensor(values: object, name: str) -> Tensor:
    """A dense tensor of real numbers, sharing the input's memory where it can."""
    tensor = values if isinstance(values, Tensor) else _from_array(values, name)
    if tensor.is_complex():
        raise InputError(f"{name} must hold real numbers, not {tensor.dtype}.")
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        tensor = tensor.long()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        tensor = tensor.clone()  # gains the version counter that an `EditTracker` reads
    return tensor.detach().as_subclass(Tensor)


def _from_array(values: object, name: str) -> Tensor:
    """From a SciPy matrix, or from whatever NumPy can make an array of."""
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype.kind == "u":  # torch cannot compare most unsigned types
            array = array.astype(np.int64)
        native_type = array.dtype.newbyteorder("=")
        with warnings.catch_warnings(action="ignore"):  # about read-only arrays, which we only read
            return torch.from_numpy(np.require(array, native_type, "C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def as_integers(values: object, name: str, dims: int = 1) -> Tensor:
    """Whole numbers as int32 or int64. Floats pass only if they are whole."""
    tensor = as_tensor(values, name)
    if tensor.dim() != dims:
        raise InputError(f"{name} must have {dims} dimension(s), but has the shape {tuple(tensor.shape)}.")
    if tensor.dtype == torch.bool:
        raise InputError(f"{name} must hold integers, not booleans.")
    if tensor.is_floating_point():
        refuse(tensor, ~tensor.isfinite() | (tensor != tensor.round()), name, "which is not a whole number")
        largest_exact = 2 / torch.finfo(tensor.dtype).eps
        refuse(tensor, tensor.abs() > largest_exact, name, f"which {tensor.dtype} may have rounded; pass integers")
    if tensor.dtype != torch.int32:
        tensor = tensor.long()
    return tensor.contiguous()


def check_ids(ids: Tensor, count: int, name: str) -> None:
    """Refuse an id outside `range(count)`."""
    if ids.numel() == 0:
        return
    low, high = map(int, torch.aminmax(ids))
    if low < 0:
        refuse(ids, ids < 0, name, "which is negative")
    if high >= count:
        refuse(ids, ids == high, name, f"which is out of range for {count:,} nodes")


def as_nodes(values: object, count: int, name: str) -> Tensor:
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


def as_csr(indptr: object, indices: object, num_sources: int | None = None) -> tuple[Tensor, Tensor]:
    """Checked int64 offsets and int32 source ids. The matrix is square unless `num_sources` is given."""
    offsets = as_integers(indptr, "indptr").long()
    sources = as_integers(indices, "indices")
    if num_sources is None:
        num_sources = len(offsets) - 1
    check_csr(offsets, sources, num_sources)
    return offsets, sources.int()


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"A graph can have at most {MAX_NODES:,} nodes.")


def check_csr(indptr: Tensor, indices: Tensor, num_sources: int) -> None:
    check_node_count(max(num_sources, len(indptr) - 1))
    if indptr.device != indices.device:
        raise InputError(f"indptr is on {indptr.device}, but indices is on {indices.device}.")
    if len(indptr) == 0 or indptr[0] != 0:
        raise InputError("indptr must start with 0.")
    drops = (indptr[1:] < indptr[:-1]).nonzero()
    if len(drops):
        at = int(drops[0]) + 1
        raise InputError(f"indptr decreases at position {at}, from {int(indptr[at - 1])} to {int(indptr[at])}.")
    if indptr[-1] != len(indices):
        raise InputError(f"indptr ends with {int(indptr[-1])}, but must end with len(indices), {len(indices)}.")
    check_ids(indices, num_sources, "indices")


def refuse_edited(indptr: Tensor, indices: Tensor, num_sources: int) -> NoReturn:
    """Name the fault in rows that once passed `check_csr`, and in which a kernel has since met a bad index."""
    check_csr(indptr, indices, num_sources)
    raise InputError("indptr or indices were edited while they were being read.")


def check_finite(x: Tensor) -> None:
    if _are_finite(x):
        return
    rows = max(1, SLICE // x.size(1))
    for start in range(0, len(x), rows):
        bad = (~x[start : start + rows].isfinite()).nonzero()
        if len(bad):
            node = start + int(bad[0, 0])
            column = int(bad[0, 1])
            raise InputError(
                f"x[{node}, {column}] is {float(x[node, column])} in {x.dtype}. Features must be finite: "
                "fill in or remove NaN and infinite values."
            )


def as_weights(values: object, name: str) -> Tensor:
    weights = as_tensor(values, name).float().contiguous()
    check_weights(weights, name)
    return weights


def check_weights(weights: Tensor, name: str) -> None:
    if not _are_finite(weights) or (weights.numel() > 0 and weights.min() < 0):
        refuse(weights, ~weights.isfinite() | (weights < 0), name, "but a weight must be finite and not negative")


def as_times(values: object, name: str) -> Tensor:
    """Rounding to float64 may make two times equal, but never makes the later one the earlier."""
    times = as_tensor(values, name).double().contiguous()
    check_times(times, name)
    return times


def check_times(times: Tensor, name: str) -> None:
    if not _are_finite(times):
        refuse(times, ~times.isfinite(), name, "but a time must be finite")


def _are_finite(values: Tensor) -> bool:
    return values.numel() == 0 or all(bound.isfinite() for bound in torch.aminmax(values))


def refuse(values: Tensor, bad: Tensor, name: str, reason: str) -> None:
    """Raise if the mask `bad` marks any of `values`, and name the first."""
    if bad.any():
        at = bad.nonzero()[0].tolist()
        raise InputError(f"{name}{at} is {values[tuple(at)].item()}, {reason}.")
