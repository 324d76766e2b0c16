"""The least time that a step could take, from the speeds of a plain product and of a plain pass over memory."""

import itertools
import time
from collections.abc import Callable

import numpy as np
import torch

from sagehop.graph import Graph, SparseRows
from sagehop.model.conv import GATHER_COST
from sagehop.sampler import Batch
from sagehop.train import Config

SIDE, GPU_SIDE = 2048, 8192
TABLE = 1 << 27  # floats; far more than a cache holds
ADAM_BYTES = 28  # read and written for each weight


def speeds(device: str, precision: str) -> dict[str, float]:
    """Operations a second of the faster of torch's and NumPy's product, and bytes a second of reading memory."""
    side = GPU_SIDE if device == "cuda" else SIDE
    plain, table = torch.randn(side, side, device=device), torch.ones(TABLE, device=device)
    typed = plain.bfloat16() if precision == "bf16" else plain
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    products: list[Callable[[], object]] = [lambda: typed @ typed]
    if device == "cpu":
        other = plain.numpy().copy()  # or NumPy would notice the symmetry
        products.append(lambda: np.dot(plain.numpy(), other))
    seconds = _best(table.sum, device)
    return {"flops": 2 * side**3 / min(_best(run, device) for run in products), "bytes": table.nbytes / seconds}


def work(graph: Graph, config: Config, batch: Batch) -> dict[str, float]:
    """The operations and bytes that this batch's step cannot do without.

    A layer multiplies before or after it aggregates, whichever is less. Products count only the share of a gradient
    that ReLU and dropout leave. Each edge reads one row each way, and each activation is written and read once.
    """
    size, alive = 2 if config.precision == "bf16" else 4, (1 - config.dropout) / 2
    widths = [graph.num_features, *[config.hidden] * (len(batch.blocks) - 1), graph.num_outputs]
    flops = moved = 0.0
    for index, (block, (wide, narrow)) in enumerate(zip(batch.blocks, itertools.pairwise(widths), strict=True)):
        sources, targets, edges, pooling = block.num_src, block.num_dst, block.num_edges, config.aggr == "pool"
        sparse, passes = index == 0 and isinstance(graph.x, SparseRows), 1 + (index > 0 or pooling)
        cells = len(graph.x.values) / graph.num_nodes if sparse else wide
        gated = alive if index < len(batch.blocks) - 1 and config.norm == "none" else 1
        options = [(2 * targets * cells * narrow * (1 + gated * passes), edges * wide * passes)] * (not sparse)
        if config.aggr in ("mean", "sum"):
            options.append(
                (cells * narrow * (sources * (1 + passes) + targets * (1 + gated * passes)), edges * narrow * 2)
            )
        products, gathered = min(options, key=lambda option: option[0] + GATHER_COST * option[1])
        flops += 2 * products + 2 * sources * wide * wide * (1 + (1 + (index > 0)) / 2) * pooling
        moved += size * (gathered + targets * (cells + 2 * narrow)) + ADAM_BYTES * 2 * wide * narrow
    return {"flops": flops, "bytes": moved}


def _best(run: Callable[[], object], device: str) -> float:
    times: list[float] = []
    while len(times) < 2 or (len(times) < 8 and sum(times) < 2):
        started = time.perf_counter()
        run()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)
