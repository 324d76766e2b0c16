"""One hop of a batch, as a model takes it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import EdgeType, Graph, Relation
from sagehop.graph.types import EDGE, NODE
from sagehop.runtime.hashing import Step
from sagehop.sampler import ages
from sagehop.sampler.block import Block
from sagehop.sampler.capacity import Capacities, HopSizes
from sagehop.sampler.frontier import Frontier, relabel_each
from sagehop.sampler.hops import SampledHop, sample_outward
from sagehop.sampler.origin import Origin, SeenDegrees
from sagehop.sampler.rules import EVERY_EDGE, Rule, rule_for
from sagehop.sampler.sampling import Rules
from sagehop.sampler.topology import GraphTopology, Picked, pick


class Hop(NamedTuple):
    """Some targets of each type, and a block for each edge type into them.

    Attributes:
        targets: The graph's int32 ids of the nodes, or -1 for padding.
        ages: In the outermost hop of a timed graph, `ages.of_targets` for each type that has any.
        means: In the outermost hop of a `MeansLoader`, the tables that some blocks read in place of the features.
    """

    blocks: Mapping[EdgeType, Block]
    targets: Mapping[str, Tensor]
    ages: Mapping[str, Tensor] = {}
    means: Mapping[EdgeType, Tensor] = {}

    @classmethod
    def plain(cls, block: Block, targets: Tensor) -> "Hop":
        return cls({EDGE: block}, {NODE: targets})

    @property
    def is_padded(self) -> bool:
        return any(block.capacity is not None for block in self.blocks.values())

    def to(self, device: torch.device | str) -> "Hop":
        return Hop(
            {edge_type: block.to(device) for edge_type, block in self.blocks.items()},
            {name: nodes.to(device) for name, nodes in self.targets.items()},
            {name: columns.to(device) for name, columns in self.ages.items()},
            {edge_type: table.to(device) for edge_type, table in self.means.items()},
        )


def sample_hops(
    graph: Graph, rows: Tensor, rules: Rules, seed: int, step: Step, capacities: Capacities | None
) -> list[Hop]:
    """The hops around some rows of `graph.y`, outermost first, with every target sampled afresh in each.

    The caller has checked the arguments. With `capacities`, every hop is padded, and `rows` may end with -1.
    """
    nodes, times = graph.seeds(rows)
    seeds = {graph.labelled: Frontier.of_seeds(nodes.int(), times)}
    return hops_around(GraphTopology(graph), seeds, rules, seed, step, capacities)


def hops_around(
    topology: GraphTopology,
    seeds: Mapping[str, Frontier],
    rules: Rules,
    seed: int,
    step: Step,
    capacities: Capacities | None,
) -> list[Hop]:
    """As `sample_hops`, around seeds of each type that gets an output."""
    graph = topology.graph
    sample = sample_outward(topology, seeds, rules, seed, step, relabel_last=False, capacities=capacities)
    hops = []
    for depth, sampled in enumerate(sample.hops):
        sizes = capacities[depth] if capacities else {}
        hops.append(_as_hop(graph, sampled, rules[depth], sizes, outermost=depth == len(rules) - 1))
    return hops[::-1]


def sample_block(relation: Relation, targets: Tensor, fanout: int = EVERY_EDGE) -> Block:
    """Edges of any time into the int32 `targets`, from all the relation's sources. Each call gives the same."""
    rule = rule_for(fanout)
    picked = pick(relation, Frontier(targets), rule, key=0)
    return _as_block(relation, targets, picked, rule, relation.num_src)


def whole_block(relation: Relation) -> Block:
    """Every edge, whatever its time."""
    if relation.weight is None:
        return Block.trusted(relation.indptr, relation.indices, relation.num_src)
    return sample_block(relation, torch.arange(relation.num_dst, dtype=torch.int32, device=relation.indptr.device))


def relabel(blocks: Sequence[Block], targets: Tensor) -> tuple[list[Block], Tensor]:
    """Blocks from one type of node with only the sources that they use, and those sources' ids: first `targets`."""
    if not blocks:
        return [], targets
    for block in blocks:
        block.check()
    neighbours = [block.indices for block in blocks]
    sources, places = relabel_each(targets, neighbours, blocks[0].num_src, blocks[0].capacity)
    return [block.from_rows(rows, len(sources)) for block, rows in zip(blocks, places, strict=True)], sources


def without_padding(padded_hops: Sequence[Hop]) -> tuple[Hop, ...]:
    counts = []
    for hop in padded_hops:
        counts += [(nodes >= 0).sum() for nodes in hop.targets.values()]
        counts += [block.indptr[-1] for block in hop.blocks.values()]
    sizes = iter(torch.stack(counts).tolist())  # the host waits once, for all of them

    hops: list[Hop] = []
    for hop in padded_hops:
        targets = {name: nodes[: next(sizes)] for name, nodes in hop.targets.items()}
        blocks = {}
        for edge_type, block in hop.blocks.items():
            num_src = len(hops[-1].targets[edge_type.src]) if hops else block.num_src
            blocks[edge_type] = block.cut(len(targets[edge_type.dst]), next(sizes), num_src)
        of_targets = {name: each[: len(targets[name])] for name, each in hop.ages.items()}
        hops.append(Hop(blocks, targets, of_targets, hop.means))
    return tuple(hops)


def _as_hop(
    graph: Graph, sampled: SampledHop, rules: Mapping[EdgeType, Rule], sizes: HopSizes, *, outermost: bool
) -> Hop:
    targets = {name: frontier.nodes for name, frontier in sampled.targets.items()}
    blocks = {}
    for edge_type, picked in sampled.edges.items():
        relation = graph.edges[edge_type]
        num_src = sampled.num_src[edge_type.src]
        block = _as_block(relation, targets[edge_type.dst], picked, rules[edge_type], num_src)
        block.capacity = sizes[edge_type].sources if sizes else None
        blocks[edge_type] = block
    if sampled.targets[graph.labelled].moments is None:
        return Hop(blocks, targets)
    for edge_type, block in blocks.items():
        block.ages = ages.of_edges(graph, sampled, edge_type, outermost=outermost)
    by_type = {name: ages.of_targets(graph, sampled, name) for name in targets if outermost}
    return Hop(blocks, targets, {name: columns for name, columns in by_type.items() if columns is not None})


def _as_block(relation: Relation, targets: Tensor, picked: Picked, rule: Rule, num_src: int) -> Block:
    origin: Origin | SeenDegrees | None = None
    if rule.fanout != EVERY_EDGE:
        origin = Origin(relation.indptr, targets) if picked.spans is None else SeenDegrees(picked.spans[:, 1])
    return Block.trusted(picked.indptr, picked.sources, num_src, rule.fanout, origin=origin, shares=picked.shares)
