"""From what a user asks for to a rule for each hop and edge type."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sagehop.graph import EdgeType, Graph, Relation
from sagehop.graph.types import Types
from sagehop.runtime import InputError
from sagehop.runtime.arguments import fanout_list
from sagehop.runtime.errors import did_you_mean
from sagehop.sampler.rules import EVERY_EDGE, ByWeight, MostRecent, Rule, Uniform, rule_for

Rules = Sequence[Mapping[EdgeType, Rule]]  # for each hop from the seeds outward, the edge types that it follows
EdgeFanouts = Mapping[str | tuple[str, str, str], Sequence[int]]
NEIGHBOURS = ("recent", "uniform")


class Sampling(NamedTuple):
    """As `BlockLoader` describes its arguments of these names."""

    fanouts: Sequence[int]
    edge_fanouts: EdgeFanouts | None = None
    neighbours: str = "recent"
    unread_types: Collection[str] = ()

    def rules(self, graph: Graph) -> Rules:
        """Only the edge types that the seeds can depend on get one."""
        if self.neighbours not in NEIGHBOURS:
            raise InputError(f"neighbours must be one of {', '.join(NEIGHBOURS)}, not {self.neighbours!r}.")
        types = graph.types
        own_fanouts = self._by_edge_type(types)
        rules = [
            {
                edge_type: self._rule(relation, own_fanouts.get(edge_type, self.fanouts)[depth])
                for edge_type, relation in graph.edges.items()
                if edge_type.dst in reached
            }
            for depth, reached in enumerate(types.reached(len(self.fanouts) - 1))
        ]
        # Without this, a step on users with no features and their items takes 1.19x as long.
        for edge_type in rules[-1]:
            if edge_type.src in self.unread_types and _is_bare(graph, edge_type):
                rules[-1][edge_type] = Uniform(1)
        return rules

    def _rule(self, relation: Relation, fanout: int) -> Rule:
        if fanout != EVERY_EDGE and relation.time is not None and self.neighbours == "recent":
            return MostRecent(fanout)
        if fanout != EVERY_EDGE and relation.weight is not None:
            return ByWeight(fanout, relation.cumulative_weights)
        return rule_for(fanout)

    def _by_edge_type(self, types: Types) -> dict[EdgeType, Sequence[int]]:
        found: dict[EdgeType, Sequence[int]] = {}
        for name, given in (self.edge_fanouts or {}).items():
            fanouts = fanout_list(given)
            if len(fanouts) != len(self.fanouts):
                raise InputError(f"{name} has {len(fanouts)} fanout(s), but there are {len(self.fanouts)} hops.")
            named = types.edges_named(name)
            if not named:
                raise InputError(f"There is no edge type {name!r}. {did_you_mean(str(name), map(str, types.edges))}")
            for edge_type in named:
                if found.setdefault(edge_type, fanouts) != fanouts:
                    raise InputError(f"The edge type {edge_type} is given two lists of fanouts.")
        return found


def _is_bare(graph: Graph, edge_type: EdgeType) -> bool:
    """Whether an edge of this type brings nothing but its source's input."""
    relation = graph.edges[edge_type]
    return relation.weight is None and relation.time is None and graph.nodes[edge_type.src].dates is None
