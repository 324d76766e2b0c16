"""How a job will run on its device: what is replayed, what memory that needs, and so where its tables go."""

import gc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from sagehop.model.inference.layout import held_at_once
from sagehop.model.inference.storage import working_bytes
from sagehop.model.inference.targets import SMALLEST_GPU_CHUNK
from sagehop.runtime import InputError, backends, limits
from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.sampler.capacity import Capacities, HopSizes, capacities_for
from sagehop.sampler.sampling import Sampling
from sagehop.train import memory
from sagehop.train.job import Job
from sagehop.train.placement import ON_DEVICE, Needs, Placement, place
from sagehop.train.precision import dtype_of
from sagehop.train.tasks import NodeTask

LIBRARIES = 400_000_000  # bytes for cuBLAS's workspaces, loaded kernels and the allocator's rounding
WHOLE_VALIDATION = 1 << 30  # up to these bytes, exact validation is one replayed batch of every neighbour
GROWTH = 1.5  # of the largest batch over the one that was measured


class Replays(NamedTuple):
    """The capacities of the hops of a replayed training step and validation step, or why there are none."""

    training: Capacities | None = None
    validation: Capacities | None = None
    obstacle: str | None = None


@dataclass(frozen=True)
class Plan:
    """The defaults are the CPU's. `notes` are for the log."""

    device: torch.device
    placement: Placement = ON_DEVICE
    replays: Replays = Replays()  # noqa: RUF009
    notes: tuple[str, ...] = ()


def make_plan(job: Job, ranks: Ranks) -> Plan:
    """A job that cannot fit is refused."""
    config, graph = job.config, job.graph
    device = devices.choose(config.device, graph.device)
    if not backends.is_gpu(device):
        return Plan(device)
    devices.require_triton(device)
    if config.precision == "bf16":
        devices.require_bf16(device)
    replays = plan_replays(job, ranks)
    work = work_bytes(job, replays, ranks)

    gc.collect()  # an earlier job may be dead and yet hold memory
    gpu_free = devices.free_memory(device)
    host_free = limits.free_memory() // ranks.neighbours
    try:
        placement = place(
            gpu_needs(job, device, work, memory.whole_graph_sizes(job)), gpu_free, host_free, config.placement
        )
    except InputError:  # the final scores may depend on far fewer nodes than all, but counting them takes time
        needs = gpu_needs(job, device, work, memory.scoring_sizes(job))
        placement = place(needs, gpu_free, host_free, config.placement)

    where = f"Placement on the {torch.cuda.get_device_name(device)}: {placement}."
    how = f"runs uncaptured, as {replays.obstacle}" if replays.obstacle else "is replayed as one CUDA graph"
    return Plan(device, placement, replays, (where, f"The step {how}."))


def plan_replays(job: Job, ranks: Ranks) -> Replays:
    config = job.config
    obstacle = _obstacle(job)
    if obstacle is not None:
        return Replays(obstacle=obstacle)
    training = _training_capacities(job, ranks)
    if training is None:
        fanouts = ",".join(map(str, config.fanouts))
        return Replays(obstacle=f"batches of this graph vary too much in size with the fanouts {fanouts}")
    return Replays(training, _validation_capacities(job, ranks))


def work_bytes(job: Job, replays: Replays, ranks: Ranks) -> int:
    """What is on the GPU whatever the placement."""
    graph = job.graph
    seeds = _largest_share(job, ranks)
    hops = replays.training or _training_capacities(job, ranks)
    step = memory.step_bytes(job, hops or memory.measured_sizes(job, seeds, GROWTH), on_gpu=True, seeds=seeds)
    # A replayed validation keeps its buffers too, but has no gradients.
    validation = memory.step_bytes(job, replays.validation, on_gpu=True) // 2 if replays.validation else 0
    labels = (
        graph.nbytes - _topology_bytes(job) - sum(table.nbytes for table in job.features.values())
    )  # and nodes' times
    weights = memory.training_state_bytes(job) + memory.cumulative_bytes(job)
    return LIBRARIES + labels + weights + step + validation + working_bytes(graph, SMALLEST_GPU_CHUNK)


def gpu_needs(job: Job, device: torch.device, work: int, scoring_sizes: Sequence[HopSizes]) -> Needs:
    """A table that is on the GPU already needs no more room there."""
    graph = job.graph
    feature_bytes = sum(table.nbytes for table in job.features.values())
    is_there = graph.device.type == "cuda" and graph.device == device
    topology = 0 if is_there else _topology_bytes(job)
    for_scoring = 0 if is_there and not job.scalings else feature_bytes
    for_training = sum(table.placed_bytes(dtype_of(job.config.precision)) for table in job.features.values())
    if for_training == feature_bytes:  # they are the same tables
        for_training = for_scoring
    tables = held_at_once(memory.scoring_tables(job, scoring_sizes))
    return Needs(work, topology, for_training, (for_scoring, memory.normalized_bytes(job), *tables))


def _obstacle(job: Job) -> str | None:
    """Why the step cannot be captured, whatever its size."""
    features = job.features
    if not job.config.capture:
        return "capture is off"
    if job.config.sampler == "pyg-lib":
        return "pyg-lib samples on the CPU"
    if job.own_code:
        return f"it runs your own {' and '.join(job.own_code)}"
    if any(table.is_sparse for table in features.values()):
        return "the features are sparse"
    if not job.model.network(features).takes_padding:
        return f"the aggregator {job.config.aggr} needs exactly sized blocks"
    return None


def _validation_capacities(job: Job, ranks: Ranks) -> Capacities | None:
    if not isinstance(job.task, NodeTask):  # only labels are validated in batches of one shape
        return None
    if not job.validates_exactly:
        seeds = math.ceil(min(job.config.batch_size, len(job.seeds("valid"))) / ranks.size)
        return capacities_for(job.graph, seeds, job.batching.sampling.rules(job.graph))
    seeds = math.ceil(len(job.seeds("valid")) / ranks.size)
    capacities = capacities_for(job.graph, seeds, Sampling([-1] * job.model.num_layers).rules(job.graph))
    if capacities is None or memory.step_bytes(job, capacities, on_gpu=True) > WHOLE_VALIDATION:
        return None
    return capacities


def _training_capacities(job: Job, ranks: Ranks) -> Capacities | None:
    return memory.trial_loader(job, job.config.batch_size).capacities(_largest_share(job, ranks))


def _topology_bytes(job: Job) -> int:
    return sum(relation.nbytes for relation in job.graph.edges.values())


def _largest_share(job: Job, ranks: Ranks) -> int:
    """The most seeds of a training batch that one rank gets."""
    return math.ceil(memory.trial_loader(job, job.config.batch_size).full_batch_size / ranks.size)
