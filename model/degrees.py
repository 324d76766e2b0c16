"""A node's degree as an input of the first layer. A mean over neighbours hides it."""

import torch_geometric.nn as pyg
from torch import Tensor

from sagehop.model import ops
from sagehop.model.layers.layer import Finished, Output
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.residuals import ProjectedResidual
from sagehop.model.tables import DenseTable


class DegreeTerm:
    """`linear(log(1 + degree))`, from the graph that the model is given and never from a stored feature."""

    def __init__(self, linear: pyg.Linear) -> None:
        self._project = ProjectedResidual(linear, in_channels=1)
        self.takes_padding = self._project.takes_padding

    def added_to(self, output: Output, neighbourhood: Neighbourhood) -> Output:
        values = output.compute()
        logarithms: Tensor = neighbourhood.degrees().to(values.device).log1p().to(values.dtype)
        return Finished(ops.add(values, self._project(DenseTable(logarithms[:, None]), values.dtype)))
