"""Telling whether tensors were edited since they passed a check, so that the check need not run at each use."""

import xxhash
from torch import Tensor


class EditTracker:
    """Sees torch's edits in place, by the version counter that each tensor has. Asking reads no data.

    It misses an edit through NumPy or `.data`. So a kernel that reads a table which is too large to check at each
    use, a graph's edges or sparse features, checks the part that it reads.
    """

    def __init__(self) -> None:
        self._versions: list[int] | None = None

    def mark_checked(self, *tensors: Tensor) -> None:
        if any(tensor.is_inference() for tensor in tensors):  # these have no counter, so are checked at each use
            self._versions = None
        else:
            self._versions = _versions(tensors)

    def is_unchanged(self, *tensors: Tensor) -> bool:
        """Whether they are as they were at `mark_checked`. It is False before that was called."""
        return self._versions is not None and self._versions == _versions(tensors)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # a copied tensor's counter starts again, so a copy counts as never checked


class HashingEditTracker(EditTracker):
    """For CPU tensors that a user holds. It reads them at each use, and so also sees an edit through NumPy."""

    def __init__(self) -> None:
        self._hashes: list[int] | None = None

    def mark_checked(self, *tensors: Tensor) -> None:
        self._hashes = _hashes(tensors)

    def is_unchanged(self, *tensors: Tensor) -> bool:
        return self._hashes is not None and self._hashes == _hashes(tensors)


def _versions(tensors: tuple[Tensor, ...]) -> list[int]:
    return [tensor._version for tensor in tensors]  # noqa: SLF001 (torch has no public name for it)


def _hashes(tensors: tuple[Tensor, ...]) -> list[int]:
    return [xxhash.xxh3_64_intdigest(tensor.contiguous().numpy().data) for tensor in tensors]
