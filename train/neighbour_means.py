"""The first layer's aggregate of all a node's neighbours. Where it never changes, a job computes it once.

An outermost fanout of -1 then reads one row for each target, where one of 5 reads five.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from sagehop.graph import EdgeType, Graph
from sagehop.model import ops
from sagehop.model.base import Model
from sagehop.model.inference.targets import chunk_elements, chunks
from sagehop.model.layers.sage import edge_elements
from sagehop.model.tables import FeatureTables
from sagehop.runtime import backends
from sagehop.runtime.memory import pool
from sagehop.sampler.hop import sample_block
from sagehop.sampler.rules import EVERY_EDGE
from sagehop.sampler.sampling import Sampling
from sagehop.train.config import Config
from sagehop.train.precision import dtype_of

Means = Mapping[EdgeType, Tensor]  # a row for each of the edge type's targets


def planned(graph: Graph, config: Config, sampling: Sampling, model: Model) -> Means:
    """The tables that a model of our own layers could use, as shapes with no memory.

    A link's own edge must be hidden, and under time each seed has other neighbours. The means of sparse features have
    about as many cells as all the neighbours together, so they would save little.
    """
    is_linear = config.aggr in ("mean", "sum")
    if not is_linear or config.input_dropout or config.sampler != "sagehop":
        return {}
    if graph.links is not None or graph.is_timed:
        return {}
    means = {}
    for edge_type, rule in sampling.rules(graph)[-1].items():
        x = graph.nodes[edge_type.src].x
        is_fixed = isinstance(x, Tensor) and x.size(1) > 0 and edge_type.src not in model.embeddings
        if is_fixed and rule.fanout == EVERY_EDGE:
            shape = len(graph.nodes[edge_type.dst]), x.size(1)
            dtype = x.dtype if x.dtype == torch.float16 else dtype_of(config.precision)
            means[edge_type] = torch.empty(shape, dtype=dtype, device="meta")
    return means


@torch.no_grad()
def computed(plan: Means, graph: Graph, features: FeatureTables, model: Model) -> Means:
    """Of the features as the first layer takes them, such as normalised."""
    inputs = model.network(features).inputs
    means = {}
    for edge_type, planned_table in plan.items():
        sources = inputs[edge_type.src].transformed(features[edge_type.src]).stored()
        means[edge_type] = _means(graph, edge_type, sources, planned_table.dtype)
    return means


def _means(graph: Graph, edge_type: EdgeType, sources: Tensor, dtype: torch.dtype) -> Tensor:
    relation = graph.edges[edge_type]
    device, width = sources.device, sources.size(1)
    out = pool.table(relation.num_dst, width, dtype=dtype, device=device)
    targets = torch.arange(relation.num_dst, dtype=torch.int32, device=device)
    sizes = width + relation.degrees(targets) * edge_elements(width, backends.is_gpu(device))
    runs = chunks(targets, sizes, chunk_elements(device))
    for run, rows in zip(runs, out.split([len(run) for run in runs]), strict=True):
        rows.copy_(ops.aggregate(sources, sample_block(relation, run), "mean", None, None, torch.float32))
    return out
