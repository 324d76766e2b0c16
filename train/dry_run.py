"""What a job will need, worked out with no training, no GPU and no file written."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from sagehop.graph import Graph
from sagehop.model.head import CELLS, Head
from sagehop.model.inference.layout import lay_out
from sagehop.model.inference.storage import working_bytes
from sagehop.model.inference.targets import CPU_CHUNK
from sagehop.model.tables.table import STRIP_COLUMNS
from sagehop.runtime import InputError, backends
from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.train import memory
from sagehop.train.config import Config
from sagehop.train.job import Job
from sagehop.train.placement import candidates, gigabytes
from sagehop.train.plan import gpu_needs, make_plan, plan_replays, work_bytes
from sagehop.train.runs.run_folder import RunFolder
from sagehop.train.warm_start import job_for

# Resident bytes, measured with torch 2.13 on Linux; a CUDA context's is an estimate.
PROGRAM = 620_000_000
CUDA_CONTEXT = 1_000_000_000
SAVING_COPIES = 2  # of a checkpoint, which safetensors makes while it is written
SCORING_WEIGHT_COPIES = 2
OUTPUT_BYTES = 8  # for each deferred output that is scored at once: itself, and a metric's masks
WORTH_SAYING = 0.8  # of the peak, below which a job's least memory is mentioned


@dataclass(frozen=True)
class Sizing:
    """`memory` is one process's peak in bytes, and `notes` say all of it in words."""

    config: Config
    memory: int
    notes: list[str]


class _Estimate(NamedTuple):
    memory: int
    notes: list[str]


def dry_run(graph: Graph, config: Config) -> Sizing:
    """Check what `fit` would, but for the machine: this may be one that only queues the job."""
    job = job_for(graph, config)
    run = RunFolder.find(job, graph.digest())
    run.check()
    on_gpu = config.device == "cuda" or backends.is_gpu(devices.choose(config.device, graph.device))
    estimate = _on_gpu(job) if on_gpu else _on_cpu(job)
    return Sizing(job.config, estimate.memory, [f"Run folder: {run.path} ({_state(run)})", *estimate.notes])


def _state(run: RunFolder) -> str:
    if run.finished:
        return "finished"
    return "to be resumed" if run.checkpoints.files() else "new"


def _on_cpu(job: Job) -> _Estimate:
    graph = job.graph
    features = job.features
    loaded = PROGRAM + graph.nbytes + memory.scaled_bytes(job)

    training = (
        loaded
        + memory.cumulative_bytes(job)
        + memory.training_state_bytes(job)
        + SAVING_COPIES * memory.state_bytes(job)
    )
    seeds = memory.trial_loader(job, job.config.batch_size).full_batch_size
    training += memory.step_bytes(job, memory.measured_sizes(job, seeds), on_gpu=False, seeds=seeds)
    training += memory.converted_bytes(job) + memory.means_bytes(job)

    sizes = memory.scoring_sizes(job)
    tables = memory.scoring_tables(job, sizes)
    in_memory = lay_out(tables, budget=math.inf)
    on_disk = lay_out(tables, budget=0)
    scored = memory.count_scored(job)
    scoring = loaded + memory.normalized_bytes(job)
    scoring += SCORING_WEIGHT_COPIES * (memory.weight_bytes(job) + memory.learned_bytes(job))
    scoring += min(working_bytes(graph, CPU_CHUNK), 2 * in_memory.memory)
    scoring += scored * graph.y[0].nbytes  # a copy of the labels, of which a node may have very many
    if Head(job.model.network(features)).defers:
        scoring += OUTPUT_BYTES * min(CELLS, scored * job.task.num_outputs)

    peak = max(training, scoring + in_memory.memory)
    notes = ["Placement: everything in host memory, on the CPU", f"Memory needed: {gigabytes(peak)}"]
    if job.means:
        size = gigabytes(memory.means_bytes(job))
        notes.append(f"In training, {size} holds the neighbours' mean features. With no room for it, steps are slower")
    most_targets = max((size.targets for hop in sizes for size in hop.values()), default=0)
    one_strip = STRIP_COLUMNS * most_targets * torch.float32.itemsize
    least = max(training, scoring + on_disk.memory + one_strip)
    if least < WORTH_SAYING * peak:
        notes.append(f"It can do with {gigabytes(least)}, and up to {gigabytes(on_disk.disk)} of disk in --scratch")
    return _Estimate(peak, notes)


def _on_gpu(job: Job) -> _Estimate:
    ranks = Ranks()
    loaded = PROGRAM + CUDA_CONTEXT + job.graph.nbytes + memory.scaled_bytes(job)
    work = work_bytes(job, plan_replays(job, ranks), ranks)
    needs = gpu_needs(job, torch.device("cuda", 0), work)
    try:
        devices.choose("cuda", job.graph.device)
    except InputError:
        notes = ["Placement: not known, as there is no GPU here"]
        placements = candidates(job.config.placement)
    else:
        plan = make_plan(job, ranks)
        notes = list(plan.notes)
        placements = [plan.placement]
    for placement in placements:
        on_gpu = gigabytes(needs.on_gpu(placement))
        in_host = gigabytes(loaded + needs.in_host(placement))
        notes.append(f"Memory needed with {placement}: {on_gpu} on the GPU, {in_host} on the host")
    tables = lay_out(memory.scoring_tables(job, memory.scoring_sizes(job)), budget=math.inf)
    beside_features = gigabytes(tables.memory + memory.normalized_bytes(job))
    notes.append(f"The final scores need {beside_features} more, on the GPU if it fits, else on the host or on disk")
    return _Estimate(loaded + needs.in_host(placements[0]), notes)
