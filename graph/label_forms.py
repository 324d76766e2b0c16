"""The three forms in which labels are stored. `form_of` is the one place that tells them apart."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import checks
from sagehop.graph.checks import UNLABELLED

MAX_CLASSES = 100_000


class LabelForm(ABC):
    """What `y` means if it has this `dtype` and this many dimensions."""

    dtype: ClassVar[str]
    dims: ClassVar[int]
    unlabelled: ClassVar[float] = UNLABELLED  # what fills a row that has no label

    @abstractmethod
    def is_unlabelled(self, y: Tensor) -> Tensor:
        """A mask of the nodes."""

    @abstractmethod
    def check(self, y: Tensor) -> None:
        """Raise `InputError` for a value that has no meaning in this form."""

    @abstractmethod
    def num_classes(self, y: Tensor, num_named: int) -> int:
        """`num_named` counts the classes that an import has named, some of which no node may have."""

    @abstractmethod
    def task(self, num_classes: int) -> str:
        """As in `Graph.task`."""

    def num_outputs(self, num_classes: int) -> int:
        return num_classes


class Classes(LabelForm):
    """(N,). Each node's class, counted from 0, or `UNLABELLED`."""

    dtype = "int64"
    dims = 1

    def is_unlabelled(self, y: Tensor) -> Tensor:
        return y == UNLABELLED

    def check(self, y: Tensor) -> None:
        checks.refuse(y, y < UNLABELLED, "y", f"but classes count from 0, and {UNLABELLED} means unlabelled")
        checks.refuse(y, y >= MAX_CLASSES, "y", f"but classes count from 0, and the limit is {MAX_CLASSES:,} classes")

    def num_classes(self, y: Tensor, num_named: int) -> int:
        num_seen = int(y.max()) + 1 if len(y) else 0
        return max(num_named, num_seen)

    def task(self, num_classes: int) -> str:
        return "binary" if num_classes == 2 else "multi-class"


class LabelSets(LabelForm):
    """(N, L). A 0 or a 1 for each of a node's L labels, or a whole row of `UNLABELLED`."""

    dtype = "int8"
    dims = 2

    def is_unlabelled(self, y: Tensor) -> Tensor:
        return y[:, 0] == UNLABELLED

    def check(self, y: Tensor) -> None:
        """By each node's least and greatest label, as masks of the whole would take several times its memory."""
        if y.numel() == 0:
            return
        least = y.amin(1)
        greatest = y.amax(1)
        labelled = (least >= 0) & (greatest <= 1)
        unlabelled = (least == UNLABELLED) & (greatest == UNLABELLED)
        if not (labelled | unlabelled).all():
            fitting = torch.where(y[:, :1] == UNLABELLED, y == UNLABELLED, (y == 0) | (y == 1))
            checks.refuse(y, ~fitting, "y", f"but a node's labels are zeros and ones, or else all {UNLABELLED}")

    def num_classes(self, y: Tensor, num_named: int) -> int:
        return y.size(1)

    def task(self, num_classes: int) -> str:
        return "multi-label"


class Amounts(LabelForm):
    """(N,). A regression's target for each node, or NaN."""

    dtype = "float64"
    dims = 1
    unlabelled = torch.nan

    def is_unlabelled(self, y: Tensor) -> Tensor:
        return y.isnan()

    def check(self, y: Tensor) -> None:
        checks.refuse(y, y.isinf(), "y", "but a target must be finite, or NaN for an unlabelled node")

    def num_classes(self, y: Tensor, num_named: int) -> int:
        return 0

    def task(self, num_classes: int) -> str:
        return "regression"

    def num_outputs(self, num_classes: int) -> int:
        return 1


CLASSES = Classes()
LABEL_SETS = LabelSets()
AMOUNTS = Amounts()
FORMS = (CLASSES, LABEL_SETS, AMOUNTS)


def form_of(y: Tensor | np.ndarray) -> LabelForm:
    if y.ndim == 2:
        return LABEL_SETS
    return AMOUNTS if torch.as_tensor(y).is_floating_point() else CLASSES


def is_labelled(y: np.ndarray) -> np.ndarray:
    """A mask of the nodes, for the importer, which works in NumPy."""
    return ~form_of(y).is_unlabelled(torch.from_numpy(y)).numpy()


def as_labels(values: object, regression: bool = False) -> Tensor:
    """A user's `y` in one of the forms. One column counts as a vector."""
    y = checks.as_tensor(values, "y")
    if y.dim() == 2 and y.size(1) == 1:
        y = y[:, 0]
    if regression:
        return y.double().contiguous()
    if y.is_floating_point():
        y = y.masked_fill(y.isnan(), UNLABELLED)
    if y.dim() == 2 and y.size(1) > 1:
        return _as_label_sets(y)
    return _as_classes(y)


def _as_classes(y: Tensor) -> Tensor:
    if y.dtype == torch.bool:
        y = y.long()
    return checks.as_integers(y, "y").long()


def _as_label_sets(y: Tensor) -> Tensor:
    if y.dtype != torch.bool:
        checks.refuse(y, (y != 0) & (y.abs() != 1), "y", "but y with several columns must hold zeros and ones")
    return y.to(torch.int8).contiguous()
