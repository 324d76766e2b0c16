"""A node's degree as an input of the first layer. A mean over neighbours hides it."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from sagehop.model import ops
from sagehop.model.layers.layer import Finished, Output, Product
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.residuals import ProjectedResidual
from sagehop.model.tables import DenseTable
from sagehop.runtime import InputError
from sagehop.runtime.memory import pool
from sagehop.sampler import Block

MAY_BE_A_SAMPLE = (
    "This model reads each node's degree, and these edges may be a NeighborLoader's sample, which does not "
    "keep it. Give it a BlockLoader's batch, or for a whole directed graph Graph.from_pyg(data)."
)


class DegreeTerm:
    """`linear(log(1 + degree))`, from the graph that the model is given and never from a stored feature."""

    def __init__(self, linear: pyg.Linear) -> None:
        self._linear = linear
        self._project = ProjectedResidual(linear, in_channels=1)
        self.takes_padding = self._project.takes_padding

    def added_to(self, output: Output, neighbourhood: Neighbourhood) -> Output:
        if isinstance(output, Product) and self._project.is_plain and not output.x.requires_grad:
            return self._as_one_more_column(output, neighbourhood)
        values = output.compute()
        term = self._project(DenseTable(_log_degrees(neighbourhood, like=values)), values.dtype)
        return Finished(ops.add(values, term))

    def _as_one_more_column(self, product: Product, neighbourhood: Neighbourhood) -> Product:
        """So the norm and the activation can still join the product. Else a large-tables step takes 1.4x as long."""
        x = product.x
        wider = pool.empty(len(x), x.size(1) + 1, dtype=x.dtype, device=x.device)
        torch.cat([x, _log_degrees(neighbourhood, like=x)], dim=1, out=wider)
        return Product(wider, torch.cat([product.weight, self._linear.weight], dim=1), product.bias)


def require_whole_graph(block: Block, is_trimmed: bool) -> None:
    """Refuse bare edges that may be a sample. In an undirected graph every node has as many edges in as out."""
    edges_out = torch.bincount(block.indices, minlength=block.num_src)
    if is_trimmed or not torch.equal(edges_out, block.degrees()):
        raise InputError(MAY_BE_A_SAMPLE)


def _log_degrees(neighbourhood: Neighbourhood, like: Tensor) -> Tensor:
    return neighbourhood.degrees().to(like.device).log1p().to(like.dtype)[:, None]
