"""The memory that a job's steps and its final scores need. The model's own parts say what they hold."""

import math
from collections.abc import Sequence

import torch

from sagehop.model.head import Head
from sagehop.model.inference.layout import TableBytes
from sagehop.model.inference.planning import plan_layers
from sagehop.model.inference.targets import hop_sizes, needed_nodes
from sagehop.model.network import Dropout
from sagehop.model.tables import as_table
from sagehop.sampler import BlockLoader
from sagehop.sampler.capacity import HopSize
from sagehop.train.job import Job
from sagehop.train.precision import dtype_of

EDGE_BYTES = 16  # an edge's ids, before and after relabelling, and reversed
GPU_EDGE_BYTES = 40  # with the temporaries of the sorts that do that
GPU_TARGET_BYTES = 32  # a target's id and offsets, which on the CPU are lost among the rest
LOSS_BYTES = 8  # for each output of a batch: its log-probability, and that one's gradient
GPU_MARGIN = 1.3  # a GPU must never run out, so there the estimate becomes a bound


def weight_bytes(job: Job) -> int:
    return sum(parameter.nbytes for parameter in job.model.parameters())


def state_bytes(job: Job) -> int:
    """A checkpoint's: the weights, Adam's two moments, the best weights and any average."""
    return (5 if job.config.average_weights else 4) * weight_bytes(job)


def training_state_bytes(job: Job) -> int:
    """With the gradients, and for a moment one more copy: the ranks' message, or the weights during validation."""
    return state_bytes(job) + 2 * weight_bytes(job)


def scaled_bytes(job: Job) -> int:
    """The scaled copy of the features, which lies where the graph's do."""
    return 0 if job.scaling is None else as_table(job.graph.x).tensors[-1].nbytes


def step_bytes(job: Job, sizes: Sequence[HopSize], *, on_gpu: bool) -> int:
    """The buffers of one training step whose hops, from the seeds outward, have these sizes."""
    features = as_table(job.graph.x)
    dtype = dtype_of(job.config.precision)
    dropout = Dropout(job.config.dropout, job.config.input_dropout)
    model = job.model.network(features).footprint(features, sizes[::-1], dtype, dropout, on_gpu)
    total = model.kept + model.transient + LOSS_BYTES * sizes[0].targets * job.task.num_outputs
    if not on_gpu:
        return total + sum(EDGE_BYTES * size.edges for size in sizes)
    sampling = sum(GPU_EDGE_BYTES * size.edges + GPU_TARGET_BYTES * size.targets for size in sizes)
    copied_from_host = features.placed_bytes(dtype) * sizes[-1].sources // len(features)
    return int(GPU_MARGIN * total) + sampling + copied_from_host


def measured_sizes(job: Job, batch_size: int, growth: float = 1) -> list[HopSize]:
    """Those of one batch's hops from the seeds outward, times `growth`."""
    graph, config = job.graph, job.config
    loader = BlockLoader(graph, config.fanouts, job.seeds("train"), batch_size, shuffle=True, seed=config.seed)

    def grown(count: int, limit: int) -> int:
        return min(math.ceil(growth * count), limit)

    return [
        HopSize(
            targets=grown(block.num_dst, graph.num_nodes),
            edges=grown(block.num_edges, graph.num_edges),
            sources=grown(block.num_src, graph.num_nodes),
        )
        for block in reversed(next(iter(loader)).blocks)
    ]


def scoring_sizes(job: Job) -> list[HopSize]:
    """Each layer's work for the final scores."""
    nodes = torch.cat([job.seeds("valid"), job.seeds("test")])
    return hop_sizes(job.graph, needed_nodes(job.graph, nodes, job.model.num_layers))


def scoring_tables(job: Job, sizes: Sequence[HopSize]) -> list[TableBytes]:
    features = as_table(job.graph.x)
    body = Head(job.model.network(features)).body
    with torch.no_grad():
        return [plan.table_bytes for plan in plan_layers(body, features, sizes)]


def normalized_bytes(job: Job) -> int:
    """The copy of the features that exact inference makes, if it makes one."""
    return job.graph.x.nbytes if job.config.normalize_features else 0
