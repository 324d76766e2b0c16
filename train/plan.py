"""How a job will run on a GPU: what is replayed, what memory that needs, and so where its tables go."""

import gc
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sagehop.graph import Graph, SparseRows
from sagehop.model import GraphSAGE
from sagehop.model.head import held_width
from sagehop.model.inference import needed_nodes
from sagehop.model.tables import BYTES_IN_FLIGHT, GPU_CHUNKS
from sagehop.runtime import InputError, limits
from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.sampler import BlockLoader
from sagehop.sampler.capacity import HopSize, capacities_for
from sagehop.train.config import Config
from sagehop.train.placement import DESCRIPTIONS, Needs, place

LIBRARIES = 400_000_000  # bytes for cuBLAS's workspaces, loaded kernels and the allocator's rounding
NODE_BYTES = 72  # splits, the relabelling table, and inference's ids, degrees and offsets
WHOLE_VALIDATION = 1 << 30  # up to these bytes, exact validation is one replayed batch of every neighbour
LSTM_BYTES = 80  # for each edge and channel: the messages, four gates, two states and their gradients
GROWTH = 1.5  # of the largest batch over the one that was measured


@dataclass(frozen=True)
class Plan:
    """The defaults are the CPU's. A pass with capacities is replayed."""

    placement: str = "device"
    training: list[HopSize] | None = None
    validation: list[HopSize] | None = None
    notes: tuple[str, ...] = ()  # for the log


def make_plan(graph: Graph, model: GraphSAGE, config: Config, device: torch.device, exact: bool, ranks: Ranks) -> Plan:
    """`exact` says how each epoch is validated. A job that cannot fit is refused."""
    devices.require_triton(device)
    if config.precision == "bf16":
        devices.require_bf16(device)
    capacities, validation, obstacle, work = gpu_work(graph, model, config, exact, ranks)
    gc.collect()  # an earlier job may be dead and yet hold memory
    free = devices.free_memory(device), limits.free_memory() // ranks.neighbours
    try:
        rows = [graph.num_nodes] * model.num_layers
        placement = place(gpu_needs(graph, config, device, work, rows), *free, config.placement)
    except InputError:  # the final scores may depend on far fewer nodes than all, but counting them takes time
        rows = list(map(len, needed_nodes(graph, torch.cat([graph.valid, graph.test]), model.num_layers)))
        placement = place(gpu_needs(graph, config, device, work, rows), *free, config.placement)

    step = f"The step runs uncaptured, as {obstacle}." if obstacle else "The step is replayed as one CUDA graph."
    notes = f"Placement on the {torch.cuda.get_device_name(device)}: {DESCRIPTIONS[placement]}.", step
    return Plan(placement, capacities, validation, notes)


def gpu_work(
    graph: Graph, model: GraphSAGE, config: Config, exact: bool, ranks: Ranks
) -> tuple[list[HopSize] | None, list[HopSize] | None, str | None, int]:
    """The capacities of a replayed step and validation, or why there are none, and the bytes always on the GPU."""
    capacities = capacities_for(graph, _share(min(config.batch_size, len(graph.train)), ranks), config.fanouts)
    obstacle = "the features are sparse" if isinstance(graph.x, SparseRows) else _obstacle(model, config, capacities)
    validation = None if obstacle else _validation_rooms(graph, config, exact, ranks)
    work = LIBRARIES + NODE_BYTES * graph.num_nodes + graph.y.nbytes + 6 * sum(p.nbytes for p in model.parameters())
    work += step_bytes(graph, config, capacities or measured_rooms(graph, config, ranks, GROWTH))
    work += step_bytes(graph, config, validation) // 2 if validation else BYTES_IN_FLIGHT * GPU_CHUNKS[0]
    return None if obstacle else capacities, validation, obstacle, work


def step_bytes(graph: Graph, config: Config, capacities: Sequence[HopSize]) -> int:
    """A bound on the buffers of one training step."""
    size = 2 if config.precision == "bf16" else 4
    features = 3 * config.hidden if multiplies_sparse(graph, config) else graph.num_features  # products, and gradients
    widths = [features, *[config.hidden] * (len(capacities) - 1), graph.num_outputs]
    copies = 12 if config.normalize_features or config.input_dropout else size  # the second is for host features
    total = capacities[-1].sources * features * copies
    for room, (inputs, outputs) in zip(reversed(capacities), itertools.pairwise(widths), strict=True):
        each_input = size * (2 + config.residual) + 4 * (config.aggr in ("max", "pool"))
        each_output = 3 * size + 2 * size * config.residual + {"none": 0, "layer": 12, "batch": 24}[config.norm]
        total += room.targets * (inputs * each_input + outputs * each_output + 32)
        total += room.edges * (40 + inputs // 16 + LSTM_BYTES * inputs * (config.aggr == "lstm"))
        total += room.sources * inputs * 3 * size * (config.aggr == "pool")
    return total + capacities[0].targets * graph.num_outputs * 16


def multiplies_sparse(graph: Graph, config: Config) -> bool:
    """Other aggregators get a batch's sparse features as dense rows."""
    return isinstance(graph.x, SparseRows) and config.aggr in ("mean", "sum")


def _obstacle(model: GraphSAGE, config: Config, capacities: list[HopSize] | None) -> str | None:
    """Why the step cannot be captured."""
    if not config.capture:
        return "capture is off"
    if config.sampler == "pyg-lib":
        return "pyg-lib samples on the CPU"
    if not model._takes_padding():
        return f"the aggregator {config.aggr} needs exactly sized blocks"
    if capacities is None:
        return f"batches of this graph vary too much in size with the fanouts {','.join(map(str, config.fanouts))}"
    return None


def _validation_rooms(graph: Graph, config: Config, exact: bool, ranks: Ranks) -> list[HopSize] | None:
    if not exact:
        return capacities_for(graph, _share(min(config.batch_size, len(graph.valid)), ranks), config.fanouts)
    capacities = capacities_for(graph, _share(len(graph.valid), ranks), [-1] * len(config.fanouts))
    return capacities if capacities and step_bytes(graph, config, capacities) <= WHOLE_VALIDATION else None


def _share(seeds: int, ranks: Ranks) -> int:
    """The most of them that one rank gets."""
    return -(-seeds // ranks.size)


def measured_rooms(graph: Graph, config: Config, ranks: Ranks, growth: float = 1) -> list[HopSize]:
    """The sizes of one batch, times `growth`."""
    seeds = _share(config.batch_size, ranks)
    batch = next(iter(BlockLoader(graph, config.fanouts, graph.train, seeds, True, seed=config.seed)))
    sizes = [(block.num_dst, block.num_edges, block.num_src) for block in reversed(batch.blocks)]
    most = graph.num_nodes, graph.num_edges, graph.num_nodes
    return [HopSize(*(min(math.ceil(growth * n), limit) for n, limit in zip(hop, most, strict=True))) for hop in sizes]


def gpu_needs(graph: Graph, config: Config, device: torch.device, work: int, rows: list[int]) -> Needs:
    """`rows` is the nodes that each layer computes for the final scores."""

    def to_move(table: Tensor) -> int:
        return 0 if table.device.type == "cuda" and table.device == device else table.nbytes

    halved = config.precision == "bf16" and not isinstance(graph.x, SparseRows)
    features = graph.x.nbytes // 2 if halved else to_move(graph.x)
    last_width = held_width(config.hidden if len(rows) > 1 else graph.num_features, graph.num_outputs)
    layers = [4 * count * config.hidden for count in rows[:-1]] + [4 * rows[-1] * last_width]
    if config.normalize_features:
        layers.insert(0, graph.x.nbytes)
    held: tuple[int, ...] = max(itertools.pairwise([0, *layers]), key=sum)
    if config.aggr == "pool":  # a layer's input is projected as a whole
        held += (max(graph.x.nbytes, *layers),)
    return Needs(work, to_move(graph.indptr) + to_move(graph.indices), features, (to_move(graph.x), *held))
