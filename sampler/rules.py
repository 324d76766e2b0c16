"""Sampling rules: which edges a target gets in one hop, and how many at most."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.runtime.hashing import Key
from sagehop.sampler.kernels import kernels_for

EVERY_EDGE = -1  # as a fanout


class Relation(Protocol):
    """Edges in CSR form, as a `Graph` has them. Node t's sources are `indices[indptr[t] : indptr[t + 1]]`.

    An edge's *position* is its place in `indices`.
    """

    @property
    def indptr(self) -> Tensor: ...

    @property
    def indices(self) -> Tensor: ...


class Rule(Protocol):
    """How one hop chooses each target's edges. A target's choice depends on `key` and its own node id alone."""

    @property
    def fanout(self) -> int:
        """The most edges that any target gets, or `EVERY_EDGE`."""

    @property
    def repeats_edges(self) -> bool:
        """Whether a target may get one edge several times."""

    def most_edges(self, degree: int) -> int:
        """The most edges that a target with up to `degree` of them gets. Padded buffers are sized by it."""

    def pick(self, relation: Relation, targets: Tensor, key: Key, capacity: int | None = None) -> tuple[Tensor, Tensor]:
        """(indptr, positions): a CSR row for each of the int32 `targets`, with its edges' int64 positions.

        On a GPU, `capacity` pads the positions with -1 to that length.
        """

    def pick_neighbours(
        self, relation: Relation, targets: Tensor, key: Key, capacity: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """The rows of `pick`, with each edge's int32 source in place of its position. It saves a pass over them."""


@dataclass(frozen=True)
class Uniform:
    """min(degree, fanout) of a target's edges, without replacement. Every such subset is equally likely."""

    fanout: int
    repeats_edges = False

    def most_edges(self, degree: int) -> int:
        return min(degree, self.fanout)

    def pick(self, relation: Relation, targets: Tensor, key: Key, capacity: int | None = None) -> tuple[Tensor, Tensor]:
        return kernels_for(targets).sample(relation.indptr, None, targets, self.fanout, key, capacity)

    def pick_neighbours(
        self, relation: Relation, targets: Tensor, key: Key, capacity: int | None = None
    ) -> tuple[Tensor, Tensor]:
        return kernels_for(targets).sample(relation.indptr, relation.indices, targets, self.fanout, key, capacity)


@dataclass(frozen=True)
class All:
    """Every edge of a target, in the relation's order."""

    fanout = EVERY_EDGE
    repeats_edges = False

    def most_edges(self, degree: int) -> int:
        return degree

    def pick(self, relation: Relation, targets: Tensor, key: Key, capacity: int | None = None) -> tuple[Tensor, Tensor]:
        return kernels_for(targets).sample(relation.indptr, None, targets, EVERY_EDGE, key, capacity)

    def pick_neighbours(
        self, relation: Relation, targets: Tensor, key: Key, capacity: int | None = None
    ) -> tuple[Tensor, Tensor]:
        return kernels_for(targets).sample(relation.indptr, relation.indices, targets, EVERY_EDGE, key, capacity)


@dataclass(frozen=True)
class UniformWithReplacement:
    """`fanout` independent draws among a target's edges, if it has any. This is PyG's `replace`."""

    fanout: int
    repeats_edges = True

    def most_edges(self, degree: int) -> int:
        return self.fanout if degree > 0 else 0

    def pick(self, relation: Relation, targets: Tensor, key: Key, capacity: int | None = None) -> tuple[Tensor, Tensor]:
        return self._draw(relation.indptr, None, targets, key, capacity)

    def pick_neighbours(
        self, relation: Relation, targets: Tensor, key: Key, capacity: int | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._draw(relation.indptr, relation.indices, targets, key, capacity)

    def _draw(
        self, indptr: Tensor, indices: Tensor | None, targets: Tensor, key: Key, capacity: int | None
    ) -> tuple[Tensor, Tensor]:
        edges = self.fanout * len(targets)  # no degree bounds it, so a huge fanout could overflow the offsets
        if edges > checks.MAX_NODES:
            raise InputError(f"With replacement, a hop would have {edges:,} edges. Lower its fanout.")
        return kernels_for(targets).sample(indptr, indices, targets, self.fanout, key, capacity, replace=True)


def rule_for(fanout: int, replace: bool = False) -> Rule:
    """The rule that a user's checked fanout stands for."""
    if fanout == EVERY_EDGE:
        return All()
    if replace:
        return UniformWithReplacement(fanout)
    return Uniform(fanout)
