"""The memory that a job's steps and its final scores need. The model's own parts say what they hold."""

import dataclasses
import math
from collections.abc import Sequence

import torch

from sagehop.model.head import Head
from sagehop.model.inference.layout import TableBytes
from sagehop.model.inference.planning import plan_layers
from sagehop.model.inference.targets import hop_sizes, needed_nodes
from sagehop.model.layers.neighbourhood import size_of
from sagehop.model.network import Dropout
from sagehop.sampler import Block, capacity
from sagehop.sampler.base_loader import Loader
from sagehop.sampler.capacity import Capacities, HopSize, HopSizes, seeds_in, sources_in
from sagehop.train.job import Job
from sagehop.train.precision import dtype_of

EDGE_BYTES = 16  # an edge's ids, before and after relabelling, and reversed
GPU_EDGE_BYTES = 40  # with the temporaries of the sorts that do that
DETAILED_EDGE_BYTES = 32  # more, for an edge's position, and its share or its age
GPU_TARGET_BYTES = 32  # a target's id and offsets, which on the CPU are lost among the rest
GPU_MARGIN = 1.3  # a GPU must never run out, so there the estimate becomes a bound


def weight_bytes(job: Job) -> int:
    return sum(parameter.nbytes for parameter in job.model.parameters())


def learned_bytes(job: Job) -> int:
    return sum(embedding.weight.nbytes for embedding in job.model.embeddings.values())


def averaged_row_bytes(job: Job) -> int:
    return sum(rows.nbytes for rows in job.averaged_rows.values())


def state_bytes(job: Job) -> int:
    """A checkpoint's: the weights, Adam's two moments, the best weights and any average."""
    averages = averaged_row_bytes(job) + (weight_bytes(job) if job.config.average_weights else 0)
    return 4 * (weight_bytes(job) + learned_bytes(job)) + averages


def training_state_bytes(job: Job) -> int:
    """With the gradients, and for a moment one more copy: the ranks' message, or the weights during validation."""
    return state_bytes(job) + 2 * weight_bytes(job) + learned_bytes(job) + averaged_row_bytes(job)


def scaled_bytes(job: Job) -> int:
    """The scaled copy of the features, which lies where the graph's do."""
    return sum(job.features[name].tensors[-1].nbytes for name in job.scalings)


def converted_bytes(job: Job) -> int:
    """The copy of the features in the type of training, if they are in another."""
    converted = sum(table.placed_bytes(dtype_of(job.config.precision)) for table in job.features.values())
    return 0 if converted == sum(table.nbytes for table in job.features.values()) else converted


def means_bytes(job: Job) -> int:
    return sum(table.nbytes for table in job.means.values())


def cumulative_bytes(job: Job) -> int:
    """The running sums of the edges' weights, by which they are drawn."""
    return sum(torch.float64.itemsize * each.num_edges for each in job.graph.edges.values() if each.weight is not None)


def step_bytes(job: Job, sizes: Capacities, *, on_gpu: bool, seeds: int | None = None) -> int:
    """The buffers of one training step whose hops, from the `seeds` outward, have these sizes.

    By default the seeds are the first hop's targets.
    """
    features = job.features
    dtype = dtype_of(job.config.precision)
    dropout = Dropout(job.config.dropout, job.config.input_dropout)
    model = job.model.network(features).footprint(features, sizes[::-1], dtype, dropout, on_gpu)
    total = model.kept + model.transient + job.task.loss_bytes(job.graph, seeds or seeds_in(sizes))
    blocks = [size for hop in sizes for size in hop.values()]
    if job.graph.is_timed or job.graph.is_weighted:
        total += sum(DETAILED_EDGE_BYTES * size.edges for size in blocks)
    if not on_gpu:
        return total + sum(EDGE_BYTES * size.edges for size in blocks)
    sampling = sum(GPU_EDGE_BYTES * size.edges + GPU_TARGET_BYTES * size.targets for size in blocks)
    copied_from_host = sum(
        table.placed_bytes(dtype) * sources_in(sizes[-1], name) // max(1, len(table))
        for name, table in features.items()
    )
    return int(GPU_MARGIN * total) + sampling + copied_from_host


def trial_loader(job: Job, batch_size: int) -> Loader:
    """For measuring training batches, with our own sampler."""
    config = dataclasses.replace(job.config, sampler="sagehop")
    return job.task.loader(job.graph, job.batching._replace(batch_size=batch_size), config)


def measured_sizes(job: Job, batch_size: int, growth: float = 1) -> Capacities:
    """Those of one batch's hops from the seeds outward, times `growth`."""
    graph = job.graph
    loader = trial_loader(job, batch_size)
    largest = capacity.hop_sizes(graph, loader.seed_nodes(loader.full_batch_size), loader.rules(), 0, graph.max_degrees)
    step, seeds = next(loader.schedule(0))

    def grown(block: Block, limit: HopSize) -> HopSize:
        return HopSize(
            *(min(math.ceil(growth * count), most) for count, most in zip(size_of(block), limit, strict=True))
        )

    return [
        {edge_type: grown(block, limits[edge_type]) for edge_type, block in blocks.items()}
        for blocks, limits in zip(reversed(loader.sample(seeds, step).blocks_dict), largest, strict=True)
    ]


def whole_graph_sizes(job: Job) -> list[HopSizes]:
    """A bound on `scoring_sizes` that takes no time to find."""
    edges = job.graph.edges
    every_node = {
        each: HopSize(relation.num_dst, relation.num_edges, relation.num_src) for each, relation in edges.items()
    }
    return [] if job.graph.is_timed else [every_node] * job.model.num_layers


def scoring_sizes(job: Job) -> list[HopSizes]:
    """Each layer's work for the final scores. Under time there is none: they go in batches, as training does."""
    if job.graph.is_timed:
        return []
    return hop_sizes(job.graph, needed_nodes(job.graph, job.task.scored_nodes(job.graph), job.model.num_layers))


def count_scored(job: Job) -> int:
    return sum(map(len, job.task.scored_nodes(job.graph).values()))


def scoring_tables(job: Job, sizes: Sequence[HopSizes]) -> list[TableBytes]:
    body = Head(job.model.network(job.features)).body
    if not sizes:
        outputs = count_scored(job) * body.out_channels * torch.float32.itemsize
        return [TableBytes(messages=0, aggregates=0, outputs=(outputs,))]
    with torch.no_grad():
        return [plan.table_bytes for plan in plan_layers(body, job.features, sizes)]


def normalized_bytes(job: Job) -> int:
    """The copy of the features that exact inference makes, if it makes one."""
    return sum(table.nbytes for table in job.features.values()) if job.config.normalize_features else 0
