"""The forward pass. For each layer but the last:

    h = dropout(relu(norm(layer(h)))) + residual(h)

The first layer may add a term for each target's degree to `layer(h)`.
`GraphSAGE` holds the weights, and makes a `Network` of them for each pass. Training runs it on a batch's
neighbourhoods, and exact inference runs its stages on the graph's.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.model import ops
from sagehop.model.degrees import DegreeTerm
from sagehop.model.kernels import Activation
from sagehop.model.layers.layer import Footprint, Layer, Messages
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.norms.norm import Norm
from sagehop.model.residuals import Residual
from sagehop.model.scaling import FeatureScaling
from sagehop.model.tables import DenseTable, FeatureTable, Table
from sagehop.runtime.hashing import Key, Purpose, derive
from sagehop.sampler.capacity import HopSize

INPUT_DEPTH = -1  # the place of the input's dropout among the layers'


class Dropout(NamedTuple):
    """The rates of one pass, and the integers that fix its masks, such as (seed, step)."""

    hidden: float = 0.0
    input: float = 0.0
    key: tuple[Key, ...] = ()

    def after_layer(self, depth: int, nodes: Tensor | None) -> Activation:
        key = derive(Purpose.DROPOUT, *self.key, depth) if self.hidden else 0
        return Activation(self.hidden, key, nodes)

    def of_input(self, nodes: Tensor | None) -> Activation:
        return Activation(self.input, derive(Purpose.DROPOUT, *self.key, INPUT_DEPTH), nodes, relu=False)


NO_DROPOUT = Dropout()


@dataclass(frozen=True)
class Stage:
    """A layer and what follows it. The last layer has no norm, activation or residual."""

    layer: Layer
    norm: Norm | None = None
    residual: Residual | None = None
    is_last: bool = False
    degree: DegreeTerm | None = None

    def forward(self, h: Table, neighbourhood: Neighbourhood, activation: Activation) -> Tensor:
        """A training step's way: the messages of the batch's sources, and then the update of its targets."""
        self.layer.check(h)
        if neighbourhood.rows is not None and not self.layer.reads_in_place(h):
            neighbourhood, used_rows = neighbourhood.compacted()
            h = h.take(used_rows)
        layer = self.layer.fastest_for(neighbourhood.size)
        messages = layer.messages(h)
        return self.with_layer(layer).update(messages, neighbourhood, activation)

    def update(self, messages: Messages, neighbourhood: Neighbourhood, activation: Activation) -> Tensor:
        """`activation(norm(layer(h))) + residual(h)` for the targets, where `activation` is ReLU and dropout."""
        # The layer may leave its last product unmade, so that the norm and the activation can join that kernel.
        output = self.layer.update(messages, neighbourhood)
        if self.degree is not None:
            output = self.degree.added_to(output, neighbourhood)
        if self.is_last:
            return output.compute()
        if self.norm is None:
            h = output.compute(activation)
        else:
            h = self.norm.activated(output, activation, neighbourhood.rows_read)
        if self.residual is not None:
            own_rows = neighbourhood.own_rows(messages.roots, len(h))
            h = ops.add(h, self.residual(own_rows, h.dtype))
        return h

    def with_layer(self, layer: Layer) -> "Stage":
        return self if layer is self.layer else dataclasses.replace(self, layer=layer)

    @property
    def takes_padding(self) -> bool:
        parts = self.layer, self.degree, self.norm, self.residual
        return all(part.takes_padding for part in parts if part is not None)

    def footprint(self, size: HopSize, itemsize: int, on_gpu: bool) -> Footprint:
        """The bytes that it needs in a training step."""
        elements = size.targets * self.layer.out_channels
        output_and_gradient = Footprint(kept=elements * itemsize, transient=elements * itemsize)
        total = self.layer.footprint(size, itemsize).then(output_and_gradient)
        if self.degree is not None:
            total = total.then(Footprint(transient=2 * elements * itemsize))  # its term, and the output without it
        if self.norm is not None:
            total = total.then(self.norm.footprint(elements, itemsize, on_gpu))
        if self.residual is not None:
            total = total.then(Footprint(kept=2 * elements * itemsize))  # its term, and the sum
        return total


@dataclass(frozen=True)
class Network:
    stages: Sequence[Stage]
    normalize_features: bool = False
    scaling: FeatureScaling | None = None

    def forward(
        self, features: FeatureTable, neighbourhoods: Sequence[Neighbourhood], dropout: Dropout = NO_DROPOUT
    ) -> Tensor:
        """The output for the last neighbourhood's targets. Each one's targets are the next one's sources."""
        h, first = self._input(features, neighbourhoods[0], dropout)
        neighbourhoods = [first, *neighbourhoods[1:]]
        for depth, (stage, neighbourhood) in enumerate(zip(self.stages, neighbourhoods, strict=True)):
            h = neighbourhood.source_rows(h)
            activation = dropout.after_layer(depth, neighbourhood.nodes)
            h = DenseTable(stage.forward(h, neighbourhood, activation))
        return h.dense()

    @property
    def takes_padding(self) -> bool:
        """Whether only our own code would see the blocks and the rows."""
        return all(stage.takes_padding for stage in self.stages)

    @property
    def out_channels(self) -> int:
        return self.stages[-1].layer.out_channels

    def footprint(
        self, features: FeatureTable, sizes: Sequence[HopSize], dtype: torch.dtype, dropout: Dropout, on_gpu: bool
    ) -> Footprint:
        """The bytes that it needs in a training step in `dtype`. `sizes` are the hops', outermost first."""
        total = Footprint()
        if self._edits_input(dropout):
            total = Footprint(kept=features.copy_bytes(sizes[0].sources))
        for stage, size in zip(self.stages, sizes, strict=True):
            total = total.then(stage.footprint(size, dtype.itemsize, on_gpu))
        for stage, size in zip(self.stages[1:], sizes[1:], strict=True):  # only these have a gradient for their input
            total = total.then(Footprint(transient=size.targets * 2 * stage.layer.in_channels * dtype.itemsize))
        return total

    @property
    def transforms_features(self) -> bool:
        return self.scaling is not None or self.normalize_features

    def transformed(self, features: FeatureTable) -> FeatureTable:
        """Some rows of the features, as the first layer takes them."""
        if self.scaling is not None:
            features = features.scaled(self.scaling)
        if self.normalize_features:
            features = features.normalized()
        return features

    def _edits_input(self, dropout: Dropout) -> bool:
        return self.transforms_features or dropout.input > 0

    def _input(self, features: FeatureTable, first: Neighbourhood, dropout: Dropout) -> tuple[Table, Neighbourhood]:
        """The first layer's input. Only features that must be edited are copied out, and then only a batch's."""
        if not self._edits_input(dropout):
            return features, first
        nodes = None
        if first.rows is not None:
            first, nodes = first.compacted()
            features = features.take(nodes)
        features = self.transformed(features)
        if dropout.input > 0:
            features = features.dropped(dropout.of_input(nodes))
        return features, first
