"""Sampling rules: which edges a target gets in one hop, and how many at most."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.runtime.hashing import Key
from sagehop.sampler.kernels import kernels_for
from sagehop.sampler.kernels.hidden import Hidden

EVERY_EDGE = -1  # as a fanout


class Edges(Protocol):
    """In CSR form, as a `Relation` has them. Node t's sources are `indices[indptr[t] : indptr[t + 1]]`.

    An edge's *position* is its place in `indices`.
    """

    @property
    def indptr(self) -> Tensor: ...

    @property
    def indices(self) -> Tensor: ...


class Request(NamedTuple):
    """The arguments of the kernels' `sample` that are the same for every rule."""

    indptr: Tensor
    indices: Tensor | None
    targets: Tensor
    key: Key
    capacity: int | None
    spans: Tensor | None
    hidden: Hidden | None

    def sample(self, fanout: int, *, replace: bool = False, cumulative: Tensor | None = None) -> tuple[Tensor, Tensor]:
        indptr, indices, targets, key, capacity, spans, hidden = self
        kernels = kernels_for(targets)
        return kernels.sample(
            indptr, indices, targets, fanout, key, capacity, replace, spans=spans, cumulative=cumulative, hidden=hidden
        )

    def among_latest(self, count: int) -> "Request":
        """With only the last `count` edges of each span."""
        assert self.spans is not None, "a timed relation has spans"
        first, degree = self.spans.unbind(1)
        kept = degree.clamp(max=count)
        return self._replace(spans=torch.stack([first + degree - kept, kept], dim=1))


class Rule(ABC):
    """How one hop chooses each target's edges. A choice depends on `key`, the target's id and its own edges alone.

    Attributes:
        fanout: The most edges that any target gets, or `EVERY_EDGE`.
        repeats_edges: Whether a target may get one edge several times.
    """

    fanout: int
    repeats_edges: ClassVar[bool] = False

    def most_edges(self, degree: int) -> int:
        """The most edges that a target with up to `degree` of them gets. Padded buffers are sized by it."""
        return degree if self.fanout == EVERY_EDGE else min(degree, self.fanout)

    def pick(
        self,
        edges: Edges,
        targets: Tensor,
        key: Key,
        capacity: int | None = None,
        spans: Tensor | None = None,
        hidden: Hidden | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(indptr, positions): a CSR row for each of the int32 `targets`, with its edges' int64 positions.

        `spans` has each target's first position and degree, if it may choose among only those edges. That degree
        leaves out any that are `hidden`. On a GPU, `capacity` pads the positions with -1 to that length.
        """
        return self._sample(Request(edges.indptr, None, targets, key, capacity, spans, hidden))

    def pick_neighbours(
        self,
        edges: Edges,
        targets: Tensor,
        key: Key,
        capacity: int | None = None,
        spans: Tensor | None = None,
        hidden: Hidden | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The rows of `pick`, with each edge's int32 source in place of its position. It saves a pass over them."""
        return self._sample(Request(edges.indptr, edges.indices, targets, key, capacity, spans, hidden))

    def drawn_by_weight(self, degrees: Tensor) -> Tensor | None:
        """A mask of the targets whose edges were drawn in proportion to weight, and so now count alike."""
        return None

    @abstractmethod
    def _sample(self, request: Request) -> tuple[Tensor, Tensor]:
        """The request's rows, drawn by this rule."""


@dataclass(frozen=True)
class Uniform(Rule):
    """min(degree, fanout) of a target's edges, without replacement. Every such subset is equally likely."""

    fanout: int

    def _sample(self, request: Request) -> tuple[Tensor, Tensor]:
        return request.sample(self.fanout)


@dataclass(frozen=True)
class All(Uniform):
    """Every edge of a target, in the relation's order."""

    fanout: int = EVERY_EDGE


@dataclass(frozen=True)
class UniformWithReplacement(Rule):
    """`fanout` independent draws among a target's edges, if it has any. This is PyG's `replace`."""

    fanout: int
    repeats_edges = True

    def most_edges(self, degree: int) -> int:
        return self.fanout if degree > 0 else 0

    def _sample(self, request: Request) -> tuple[Tensor, Tensor]:
        edges = self.fanout * len(request.targets)  # no degree bounds it, so a huge fanout could overflow the offsets
        if edges > checks.MAX_NODES:
            raise InputError(f"With replacement, a hop would have {edges:,} edges. Lower its fanout.")
        return request.sample(self.fanout, replace=True)


@dataclass(frozen=True, eq=False)
class ByWeight(Rule):
    """Every edge, up to the fanout. Past it, `fanout` independent draws in proportion to weight.

    The plain mean of such draws estimates the weighted mean with no bias, which draws without replacement would not.

    Attributes:
        cumulative: The relation's `cumulative_weights`, which is first called when an edge is drawn.
    """

    fanout: int
    cumulative: Callable[[], Tensor]

    def drawn_by_weight(self, degrees: Tensor) -> Tensor:
        return degrees > self.fanout

    def _sample(self, request: Request) -> tuple[Tensor, Tensor]:
        assert request.indices is None, "the weights are read by position"
        return request.sample(self.fanout, cumulative=self.cumulative())


@dataclass(frozen=True)
class MostRecent(Rule):
    """The last min(degree, fanout) of the edges that a target sees. A timed relation's rows are in order of time."""

    fanout: int

    def _sample(self, request: Request) -> tuple[Tensor, Tensor]:
        return request.among_latest(self.fanout).sample(self.fanout)


def rule_for(fanout: int, replace: bool = False) -> Rule:
    """The rule that a user's checked fanout stands for, among edges with no weights and no times."""
    if fanout == EVERY_EDGE:
        return All()
    if replace:
        return UniformWithReplacement(fanout)
    return Uniform(fanout)
