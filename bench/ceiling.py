"""The least time that a step could take, from the speeds of a plain product and of a plain pass over memory."""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from sagehop.graph import Graph
from sagehop.model.layers.sage import GATHER_COST
from sagehop.model.tables import as_table
from sagehop.sampler import Batch, Block
from sagehop.train import Config
from sagehop.train.precision import Precision

# The side of the square matrices whose product is timed.
CPU_SIDE = 2048
GPU_SIDE = 8192
TABLE_FLOATS = 1 << 27  # far more than a cache holds
ADAM_BYTES = 28  # read and written for each weight


class Cost(NamedTuple):
    """Of a layer's products and its aggregation in one order, forward and backward."""

    multiply_adds: float
    gathered: float  # numbers read along edges

    def in_multiply_adds(self) -> float:
        return self.multiply_adds + GATHER_COST * self.gathered


class LayerShape(NamedTuple):
    """What a layer's cost depends on.

    Attributes:
        inputs, outputs: Its widths.
        cells: The numbers stored in a row of its input. It is less than `inputs` for sparse features.
        input_passes: 2 if what it aggregates needs a gradient, else 1.
        gradient_share: The share of its output's gradient that is not zero.
    """

    block: Block
    inputs: int
    outputs: int
    cells: float
    input_passes: int
    gradient_share: float

    def aggregating_first(self) -> Cost:
        """Edges carry rows of the input. Each target then has two products, for its neighbours and for itself."""
        multiply_adds = 2 * self.block.num_dst * self.cells * self.outputs * self._products_of_a_target()
        return Cost(multiply_adds, gathered=self.block.num_edges * self.inputs * self.input_passes)

    def multiplying_first(self) -> Cost:
        """Each source has a product, whose gradient is dense, and edges carry rows of the output both ways."""
        of_sources = self.block.num_src * (1 + self.input_passes)
        of_targets = self.block.num_dst * self._products_of_a_target()
        multiply_adds = self.cells * self.outputs * (of_sources + of_targets)
        return Cost(multiply_adds, gathered=self.block.num_edges * self.outputs * 2)

    def _products_of_a_target(self) -> float:
        """One forward, and backward one for the weight and perhaps one for the input, which both skip zeros."""
        return 1 + self.gradient_share * self.input_passes


def speeds(device: str, precision: str) -> dict[str, float]:
    """Operations a second of the faster of torch's and NumPy's product, and bytes a second of reading memory."""
    side = GPU_SIDE if device == "cuda" else CPU_SIDE
    matrix = torch.randn(side, side, device=device)
    table = torch.ones(TABLE_FLOATS, device=device)
    read_seconds = _best_seconds(table.sum, device)

    typed = matrix.bfloat16() if precision == "bf16" else matrix
    with Precision(precision, torch.device(device)).products():
        product_seconds = _best_seconds(lambda: typed @ typed, device)
    if device == "cpu":
        array = matrix.numpy()
        other = array.copy()  # or NumPy would notice the symmetry
        product_seconds = min(product_seconds, _best_seconds(lambda: np.dot(array, other), device))
    return {"flops": 2 * side**3 / product_seconds, "bytes": table.nbytes / read_seconds}


def work(graph: Graph, config: Config, batch: Batch) -> dict[str, float]:
    """The operations and bytes that this batch's step cannot do without.

    A layer multiplies before or after it aggregates, whichever is less. Products count only the share of a gradient
    that ReLU and dropout leave. Each edge reads one row each way, and each activation is written and read once.
    """
    bytes_per_number = 2 if config.precision == "bf16" else 4
    is_pooling = config.aggr == "pool"
    hidden_layers = len(batch.blocks) - 1
    widths = [graph.num_features, *[config.hidden] * hidden_layers, graph.num_outputs]
    features = as_table(graph.x)
    flops = 0.0
    moved = 0.0
    for index, (block, (inputs, outputs)) in enumerate(zip(batch.blocks, itertools.pairwise(widths), strict=True)):
        is_sparse = index == 0 and features.is_sparse
        is_gated = index < hidden_layers and config.norm == "none"  # a norm makes the gradient dense again
        layer = LayerShape(
            block,
            inputs,
            outputs,
            cells=len(features.tensors[-1]) / graph.num_nodes if is_sparse else inputs,
            input_passes=2 if index > 0 or is_pooling else 1,
            gradient_share=(1 - config.dropout) / 2 if is_gated else 1,  # ReLU passes about half
        )
        orders = []
        if not is_sparse:
            orders.append(layer.aggregating_first())
        if config.aggr in ("mean", "sum"):  # only a linear aggregator commutes with the product
            orders.append(layer.multiplying_first())
        cost = min(orders, key=Cost.in_multiply_adds)

        flops += 2 * cost.multiply_adds
        if is_pooling:
            flops += 2 * _projection_multiply_adds(layer, with_input_gradient=index > 0)
        rows_moved = block.num_dst * (layer.cells + 2 * outputs)
        weights = 2 * inputs * outputs
        moved += bytes_per_number * (cost.gathered + rows_moved) + ADAM_BYTES * weights
    return {"flops": flops, "bytes": moved}


def _projection_multiply_adds(layer: LayerShape, with_input_gradient: bool) -> float:
    """Of the square layer that `pool` applies to each source. Its ReLU halves each backward product."""
    backward_products = 2 if with_input_gradient else 1
    return layer.block.num_src * layer.inputs * layer.inputs * (1 + backward_products / 2)


def _best_seconds(run: Callable[[], object], device: str) -> float:
    """The best of 2 to 8 runs. Past the second, none starts once they have taken 2 seconds in all."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 8 and sum(times) < 2):
        started = time.perf_counter()
        run()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)
