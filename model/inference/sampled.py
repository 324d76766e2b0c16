"""Inference under time. Each seed has its own past, so no layer's output can be shared: it goes in batches."""

import torch
from torch import Tensor

from sagehop.model import neighbourhoods
from sagehop.model.inference.loop import Inferred
from sagehop.model.network import Network
from sagehop.model.tables import DenseTable, FeatureTables
from sagehop.runtime import backends
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.sampler import BlockLoader
from sagehop.sampler.capacity import capacities_for

FIXED_STEP = 0  # the key of every batch, so that a seed's sample is the same whichever batch it is in


def infer_sampled(
    network: Network, loader: BlockLoader, rows: Tensor, features: FeatureTables, *, with_hidden: bool, ranks: Ranks
) -> Inferred:
    """For some checked rows of the graph's labels, with the loader's rules, seed and batch size. Else as `infer`."""
    size = loader.batch_size
    capacities = None
    if backends.is_gpu(rows.device):  # with one shape for every batch, the products round alike
        capacities = capacities_for(loader.graph, size, loader.rules(), repeats=size - 1)
    node_type = network.last.node_type

    def work(chunk: Tensor) -> tuple[Tensor, ...]:
        seeds = chunk if capacities is None else torch.nn.functional.pad(chunk, (0, size - len(chunk)), value=-1)
        batch = loader.sample(seeds, FIXED_STEP, capacities)
        layers = list(network.layer_outputs(features, neighbourhoods.of_batch(batch, network, features)))
        wanted = layers[-2:] if with_hidden else layers[-1:]
        return tuple(layer[node_type].dense()[: len(chunk)].clone() for layer in wanted)

    *hidden, outputs = map(torch.cat, zip(*ranks.share(work, rows.split(size)), strict=True))
    return Inferred(outputs, DenseTable(hidden[0]) if hidden else None)
