"""The nodes of one type."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sagehop.graph import checks, feature_forms
from sagehop.graph.feature_forms import Features
from sagehop.runtime import InputError

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False)
class NodeSet:
    """N nodes, numbered from 0. Arrays and lists become tensors, and times of any type of number become float64.

    Attributes:
        x: float32 or float16 (N, F). Finite features. F is 0 if none were given. A large table that was given
            sparse, and is nearly all zeros, is a `SparseRows`.
        ids: The user's own id of each node, as an Arrow array, if they were imported.
        time: float64 (N,). When each node came to be. With None they were always there.
        dates: float64 (N, D). Other times in a node's row, such as a birthday, with NaN for a missing one.
    """

    x: Features
    ids: "pa.ChunkedArray | None" = None
    time: Tensor | None = None
    dates: Tensor | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.x, Features):
            object.__setattr__(self, "x", feature_forms.as_features(self.x, torch.device("cpu")))
        for name, times in (("time", self.time), ("dates", self.dates)):
            if times is not None and not (isinstance(times, Tensor) and times.dtype == torch.float64):
                object.__setattr__(self, name, checks.as_tensor(times, name).double().contiguous())

    @classmethod
    def from_stored(cls, tensors: Mapping[str, Tensor], ids: "pa.ChunkedArray | None") -> "NodeSet":
        return cls(feature_forms.from_stored(tensors), ids, tensors.get("node_time"), tensors.get("dates"))

    def __len__(self) -> int:
        return self.x.size(0)

    @property
    def num_features(self) -> int:
        return self.x.size(1)

    @property
    def num_dates(self) -> int:
        return 0 if self.dates is None else self.dates.size(1)

    def to(self, device: torch.device | str) -> "NodeSet":
        time = None if self.time is None else self.time.to(device)
        dates = None if self.dates is None else self.dates.to(device)
        return NodeSet(self.x.to(device), self.ids, time, dates)

    def without_features(self) -> "NodeSet":
        return NodeSet(torch.empty(len(self), 0, device=self.x.device), self.ids, self.time, self.dates)

    def tensors(self) -> dict[str, Tensor]:
        """By their names in a store."""
        optional = {"node_time": self.time, "dates": self.dates}
        given = {name: tensor for name, tensor in optional.items() if tensor is not None}
        return feature_forms.form_of(self.x).tensors() | given

    def stored(self) -> dict[str, Tensor]:
        """All that a store needs to make it again, but for the ids."""
        return self.tensors() | feature_forms.form_of(self.x).stored()

    def check(self, *, afresh: bool) -> None:
        """The caller has checked the tensors' types."""
        for name, rows in (("ids", self.ids), ("time", self.time), ("dates", self.dates)):
            if rows is not None and len(rows) != len(self):
                raise InputError(f"{name} has {len(rows):,} rows, but there are {len(self):,} nodes.")
        feature_forms.form_of(self.x).check(afresh=afresh)
        if self.time is not None:
            checks.check_times(self.time, "time")
        if self.dates is not None:
            checks.refuse(self.dates, self.dates.isinf(), "dates", "but a date must be finite, or NaN if it is missing")
