"""What a typed layer knows of a target beside features: its degrees, and how long ago things happened."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import EdgeType
from sagehop.graph.shape import GraphShape
from sagehop.model import ops
from sagehop.model.kernels import kernels_for
from sagehop.model.layers.neighbourhood import Neighbourhood

AGE_GAIN = 0.25  # an age of 50 units becomes about 1, as large as a standardised feature


class EdgeAges(NamedTuple):
    """The ages that each edge of a type brings: its own if it `is_timed`, and then those of its source's `dates`."""

    edge_type: EdgeType
    is_timed: bool
    dates: int


class ContextLayout(NamedTuple):
    """The columns for one type of target in one layer, in their order.

    An age that may be missing has two: its logarithm or 0, and whether it is missing.

    Attributes:
        degrees: The edge types whose degrees are among them.
        target_ages: The targets' own.
        edge_ages: Their means are columns, which is what a mean makes of an age that is a feature of each message.
    """

    degrees: Sequence[EdgeType]
    target_ages: int
    edge_ages: Sequence[EdgeAges]

    @classmethod
    def of(cls, shape: GraphShape, node_type: str, *, first_layer: bool, degree: bool) -> "ContextLayout":
        """Every node that a batch reaches, but for the farthest, is a target of the first layer."""
        into = shape.types.into(node_type)
        edge_ages = [
            EdgeAges(edge_type, edge_type in shape.timed_edges, shape.nodes[edge_type.src].dates if first_layer else 0)
            for edge_type in into
            if shape.edge_ages(edge_type, outermost=first_layer)
        ]
        if not first_layer:
            return cls([], 0, edge_ages)
        return cls(into if degree else [], shape.target_ages(node_type), edge_ages)

    @property
    def width(self) -> int:
        of_edges = sum(ages.is_timed + 2 * ages.dates for ages in self.edge_ages)
        return len(self.degrees) + 2 * self.target_ages + of_edges


class Context(NamedTuple):
    """`weight` is the one for its columns. Ages below `time_unit` count as alike."""

    layout: ContextLayout
    weight: Tensor
    time_unit: float

    def columns(self, neighbourhood: Neighbourhood) -> Tensor:
        return context_columns(self.layout, neighbourhood, self.time_unit).to(self.weight.device)


def context_columns(layout: ContextLayout, neighbourhood: Neighbourhood, time_unit: float) -> Tensor:
    """float32 (targets, width)."""

    def perhaps_missing(ages: Tensor) -> Tensor:
        logarithms = (ages / time_unit).log1p_().mul_(AGE_GAIN)
        return torch.cat([logarithms.nan_to_num_(), ages.isnan()], dim=1)

    columns = []
    if layout.degrees:
        columns.append(torch.stack([neighbourhood.degrees(edge_type) for edge_type in layout.degrees], dim=1).log1p())
    if layout.target_ages:
        assert neighbourhood.ages is not None
        columns.append(perhaps_missing(neighbourhood.ages))
    for edge_type, is_timed, dates in layout.edge_ages:
        block = neighbourhood.blocks[edge_type]
        assert block.ages is not None
        if is_timed:
            own_ages = block.ages[:, 0].contiguous()
            columns.append(kernels_for(own_ages).mean_log_age(own_ages, block, time_unit).mul_(AGE_GAIN))
        if dates:
            of_dates = perhaps_missing(block.ages[:, -dates:])
            columns.append(
                ops.aggregate(of_dates, block.with_a_source_for_each_edge(), "mean", None, None, torch.float32)
            )
    return torch.cat(columns, dim=1)
