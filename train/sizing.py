"""What a job will need, worked out with no training, no GPU and no file written."""

import itertools
import math
from dataclasses import dataclass

import torch

from sagehop.graph import Graph, SparseRows
from sagehop.model import GraphSAGE, tables
from sagehop.model.head import CELLS, Head
from sagehop.model.inference import needed_nodes, plan_layers
from sagehop.model.spill import lay_out
from sagehop.runtime import InputError, backends
from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.sampler.capacity import HopSize
from sagehop.train.config import Config
from sagehop.train.placement import DESCRIPTIONS, gigabytes, host_bytes, on_device
from sagehop.train.plan import LSTM_BYTES, gpu_needs, gpu_work, make_plan, measured_rooms, multiplies_sparse
from sagehop.train.runs.run_folder import RunFolder
from sagehop.train.setup import new_model, resolved, validates_exactly

# Resident bytes, measured with torch 2.13 on Linux; a CUDA context's is an estimate.
PROGRAM, CUDA_CONTEXT = 620_000_000, 1_000_000_000
WEIGHT_COPIES = 5, 5  # with gradients, Adam's moments and the best; and those that a checkpoint adds
STRIP_COLUMNS = 32
OUTPUT_BYTES = 8  # for each output of a chunk that is scored: itself, and a metric's masks
LOSS_BYTES = 8  # for each output of a batch: its log-probability, and that one's gradient


@dataclass(frozen=True)
class Sizing:
    """`memory` is one process's peak in bytes, and `notes` say all of it in words."""

    config: Config
    memory: int
    notes: list[str]


def dry_run(graph: Graph, config: Config) -> Sizing:
    """Check what `fit` would, but for the machine: this may be one that only queues the job."""
    config = resolved(graph, config)
    model, run = new_model(graph, config).eval(), RunFolder.find(config, graph.digest())
    run.check()
    state = "finished" if run.finished else "to be resumed" if run.checkpoints.files() else "new"
    notes = [f"Run folder: {run.path} ({state})"]
    needed = needed_nodes(graph, torch.cat([graph.valid, graph.test]), model.num_layers)
    base = PROGRAM + graph.nbytes
    if config.device == "cuda" or backends.is_gpu(devices.choose(config.device, graph.device)):
        return _on_gpu(graph, model, config, list(map(len, needed)), base + CUDA_CONTEXT, notes)

    weights, sparse = sum(p.nbytes for p in model.parameters()), isinstance(graph.x, SparseRows)
    step = _step_bytes(graph, config, measured_rooms(graph, config, Ranks()))
    training = WEIGHT_COPIES[0] * weights + graph.x.nbytes // 2 * (config.precision == "bf16" and not sparse)
    training += step + WEIGHT_COPIES[1] * weights
    body = Head(model).body
    layers = [plan.sizes for plan in plan_layers(body, graph, needed, graph.x)]
    whole, least = lay_out(layers, math.inf), lay_out(layers, 0)
    scoring = base + 2 * weights + graph.x.nbytes * config.normalize_features
    scoring += min(tables.node_bytes(graph), 2 * whole.memory)
    scoring += len(needed[-1]) * graph.y[0].nbytes  # a copy of the labels, of which a node may have very many
    if body is not model:
        scoring += OUTPUT_BYTES * min(CELLS, len(needed[-1]) * model.out_channels)
    peak = max(base + training, scoring + whole.memory)
    notes += ["Placement: everything in host memory, on the CPU", f"Memory needed: {gigabytes(peak)}"]
    smallest = max(base + training, scoring + least.memory + 4 * STRIP_COLUMNS * len(needed[0]))
    if smallest < 0.8 * peak:
        notes.append(f"It can do with {gigabytes(smallest)}, and up to {gigabytes(least.disk)} of disk in --scratch")
    return Sizing(config, peak, notes)


def _on_gpu(graph: Graph, model: GraphSAGE, config: Config, rows: list[int], base: int, notes: list[str]) -> Sizing:
    exact, device = validates_exactly(graph, config), torch.device("cuda", 0)
    needs = gpu_needs(graph, config, device, gpu_work(graph, model, config, exact, Ranks())[3], rows)
    try:
        device = devices.choose("cuda", graph.device)
    except InputError:
        notes.append("Placement: not known, as there is no GPU here")
        names = list(DESCRIPTIONS) if config.placement == "auto" else [config.placement]
    else:
        plan = make_plan(graph, model, config, device, exact, Ranks())
        notes, names = [*notes, *plan.notes], [plan.placement]
    for name in names:
        card, host = on_device(needs, name), base + host_bytes(needs, name)
        notes.append(
            f"Memory needed with {DESCRIPTIONS[name]}: {gigabytes(card)} on the GPU, {gigabytes(host)} on the host"
        )
    notes.append(
        f"The final scores need {gigabytes(sum(needs.scoring[1:]))} more, on the GPU if it fits, else on the host"
    )
    return Sizing(config, base + host_bytes(needs, names[0]), notes)


def _step_bytes(graph: Graph, config: Config, capacities: list[HopSize]) -> int:
    """The buffers of one step on the CPU: all of the forward pass's, and the largest gradient."""
    size, pooling = 2 if config.precision == "bf16" else 4, config.aggr == "pool"
    widths = [graph.num_features, *[config.hidden] * (len(capacities) - 1), graph.num_outputs]
    edits, sources, total, gradients = config.normalize_features or config.input_dropout, capacities[-1].sources, 0, [0]
    if multiplies_sparse(graph, config):
        total += 48 * sources * len(graph.x.values) // graph.num_nodes * bool(edits) + 2 * sources * widths[1] * size
        widths[0] = widths[1] // 2
    elif edits or isinstance(graph.x, SparseRows):
        total += 8 * sources * widths[0]
    for index, (room, (inputs, outputs)) in enumerate(zip(capacities[::-1], itertools.pairwise(widths), strict=True)):
        copies, winners = 1 + 2 * config.residual + 2 * (config.norm != "none"), pooling or config.aggr == "max"
        total += room.targets * (size * (2 * inputs + copies * outputs) + 4 * inputs * winners) + room.edges * 16
        total += room.sources * inputs * 3 * size * pooling + room.edges * inputs * LSTM_BYTES * (config.aggr == "lstm")
        gradients += [room.targets * size * outputs, room.targets * size * 2 * inputs * (index > 0)]
    return total + max(gradients) + LOSS_BYTES * capacities[0].targets * graph.num_outputs
