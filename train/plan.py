"""How a job will run on its device: what is replayed, what memory that needs, and so where its tables go."""

import gc
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from sagehop.model.inference.storage import working_bytes
from sagehop.model.inference.targets import SMALLEST_GPU_CHUNK
from sagehop.runtime import backends, limits
from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.sampler.capacity import Capacities, capacities_for
from sagehop.sampler.sampling import Sampling
from sagehop.train import memory
from sagehop.train.job import Job
from sagehop.train.placement import ON_DEVICE, Needs, Placement, candidates, place
from sagehop.train.precision import dtype_of
from sagehop.train.tasks import NodeTask

LIBRARIES = 400_000_000  # bytes for cuBLAS's workspaces, loaded kernels and the allocator's rounding
WHOLE_VALIDATION = 1 << 30  # up to these bytes, exact validation is one replayed batch of every neighbour
GROWTH = 1.5  # of the largest batch over the one that was measured
MEANS_SHARE = 0.7  # of the host's free memory, at most; the steps need some too
NO_ROOM_FOR_MEANS = "The neighbours' mean features do not fit in memory, so each step reads all the outermost edges."


class Replays(NamedTuple):
    """The capacities of the hops of a replayed training step and validation step, or why there are none."""

    training: Capacities | None = None
    validation: Capacities | None = None
    obstacle: str | None = None


@dataclass(frozen=True)
class Plan:
    """The defaults are the CPU's. `notes` are for the log, and `keeps_means` says that the job's have room."""

    device: torch.device
    placement: Placement = ON_DEVICE
    replays: Replays = Replays()  # noqa: RUF009
    notes: tuple[str, ...] = ()
    keeps_means: bool = True


def make_plan(job: Job, ranks: Ranks) -> Plan:
    """A job that cannot fit is refused."""
    device = devices.choose(job.config.device, job.graph.device)
    if job.means and not _means_fit(job, device, ranks):
        plan = make_plan(job.without_means(), ranks)
        return replace(plan, notes=(NO_ROOM_FOR_MEANS, *plan.notes), keeps_means=False)
    return _plan_for_gpu(job, device, ranks) if backends.is_gpu(device) else Plan(device)


def _means_fit(job: Job, device: torch.device, ranks: Ranks) -> bool:
    """Beside the features, wherever those are read fastest. All the ranks decide alike, as they replay alike."""
    if backends.is_gpu(device):
        needs = gpu_needs(job, device, work_bytes(job, plan_replays(job, ranks), ranks))
        needed = needs.on_gpu(ON_DEVICE) + memory.normalized_bytes(job)
        fits = ON_DEVICE in candidates(job.config.placement) and needed <= devices.free_memory(device, needed)
    else:
        mapped = sum(map(limits.mapped_bytes, job.graph.tensors().values()))  # which counts as free, but must stay
        needed = memory.means_bytes(job) + memory.converted_bytes(job) + memory.normalized_bytes(job)
        fits = needed * ranks.neighbours <= MEANS_SHARE * (limits.free_memory() - mapped)
    return all(ranks.gather(fits))


def _plan_for_gpu(job: Job, device: torch.device, ranks: Ranks) -> Plan:
    config = job.config
    devices.require_triton(device)
    if config.precision == "bf16":
        devices.require_bf16(device)
    replays = plan_replays(job, ranks)
    work = work_bytes(job, replays, ranks)

    gc.collect()  # an earlier job may be dead and yet hold memory
    gpu_free = devices.free_memory(device)
    host_free = limits.free_memory() // ranks.neighbours
    placement = place(gpu_needs(job, device, work), gpu_free, host_free, config.placement)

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
    weights = memory.training_state_bytes(job) + memory.cumulative_bytes(job) + memory.means_bytes(job)
    return LIBRARIES + labels + weights + step + validation + working_bytes(graph, SMALLEST_GPU_CHUNK)


def gpu_needs(job: Job, device: torch.device, work: int) -> Needs:
    """A table that is on the GPU already needs no more room there."""
    graph = job.graph
    feature_bytes = sum(table.nbytes for table in job.features.values())
    is_there = graph.device.type == "cuda" and graph.device == device
    topology = 0 if is_there else _topology_bytes(job)
    for_scoring = 0 if is_there and not job.scalings else feature_bytes
    for_training = sum(table.placed_bytes(dtype_of(job.config.precision)) for table in job.features.values())
    if for_training == feature_bytes:  # they are the same tables
        for_training = for_scoring
    return Needs(work, topology, for_training, (for_scoring, memory.normalized_bytes(job)))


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
        return capacities_for(job.graph, seeds, job.batching.loader(job.graph, job.seeds("valid")).rules())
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
