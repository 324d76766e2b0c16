"""The forward pass. For each layer but the last, and each type of node that the output depends on:

    h = dropout(relu(norm(layer(h)))) + residual(h)

A model holds the weights, and makes a `Network` of them for each pass. Training runs it on a batch's
neighbourhoods, and exact inference runs its stages on the graph's.
"""

import collections
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph.types import NODE
from sagehop.model import ops
from sagehop.model.kernels import Activation
from sagehop.model.layers.layer import Footprint
from sagehop.model.layers.neighbourhood import Neighbourhoods, compacted
from sagehop.model.scaling import FeatureScaling
from sagehop.model.stage import Stage
from sagehop.model.tables import DenseTable, FeatureTable, FeatureTables, Table
from sagehop.runtime.hashing import Purpose, Step, derive, stream_of
from sagehop.sampler.batch import OutputRows
from sagehop.sampler.capacity import HopSizes, sources_in, targets_in

INPUT_DEPTH = -1  # the place of the input's dropout among the layers'


class Dropout(NamedTuple):
    """The rates of one pass, and the integers that fix its masks, such as (seed, step)."""

    hidden: float = 0.0
    input: float = 0.0
    key: tuple[Step, ...] = ()

    def after_layer(self, stream: int, nodes: Tensor | None) -> Activation:
        key = derive(Purpose.DROPOUT, *self.key, stream) if self.hidden else 0
        return Activation(self.hidden, key, nodes)

    def of_input(self, stream: int, nodes: Tensor | None) -> Activation:
        return Activation(self.input, derive(Purpose.DROPOUT, *self.key, stream), nodes, relu=False)


NO_DROPOUT = Dropout()


class Input(NamedTuple):
    """How the first layer takes one node type's features. `learned` rows stand in for them."""

    scaling: FeatureScaling | None = None
    normalize: bool = False
    learned: FeatureTable | None = None

    @property
    def transforms(self) -> bool:
        return self.scaling is not None or self.normalize

    def transformed(self, features: FeatureTable) -> FeatureTable:
        """For any of the rows."""
        if self.scaling is not None:
            features = features.scaled(self.scaling)
        if self.normalize:
            features = features.normalized()
        return features


class Readout(ABC):
    """Makes a plain graph's output from those of its last `layers_read` layers, which are all hidden ones."""

    layers_read: int

    @abstractmethod
    def __call__(self, outputs: Sequence[Tensor]) -> Tensor:
        """For the last layer's targets, which are the first rows of each."""


@dataclass(frozen=True)
class Network:
    """`stages` has each layer's by the type of their targets, and `inputs` the types that the first layer reads."""

    stages: Sequence[Mapping[str, Stage]]
    inputs: Mapping[str, Input]
    readout: Readout | None = None

    def forward(
        self,
        features: FeatureTables,
        neighbourhoods: Sequence[Neighbourhoods],
        dropout: Dropout = NO_DROPOUT,
        rows: Sequence[OutputRows] = (),
    ) -> Tensor:
        """The output for the last layer's targets, or these `rows`. A layer's targets are the next one's sources."""
        read = collections.deque(self.layer_outputs(features, neighbourhoods, dropout), maxlen=self.layers_read)
        outputs = read[-1]
        if self.readout is not None:
            outputs = {NODE: DenseTable(self.readout([each[NODE].dense() for each in read]))}
        if not rows:
            return outputs[self.last.node_type].dense()
        parts = []
        for name, of_type in itertools.groupby(rows, key=lambda each: each.node_type):
            parts.append(ops.gather(outputs[name].dense(), torch.cat([each.places for each in of_type])))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def layer_outputs(
        self, features: FeatureTables, neighbourhoods: Sequence[Neighbourhoods], dropout: Dropout = NO_DROPOUT
    ) -> Iterator[Mapping[str, Table]]:
        h, first = self._first_input(features, neighbourhoods[0], dropout)
        for depth, (stages, around) in enumerate(zip(self.stages, [first, *neighbourhoods[1:]], strict=True)):
            outputs = {}
            for number, (name, stage) in enumerate(stages.items()):
                stage.check(h)
                activation = Activation()
                if not stage.is_last:
                    activation = dropout.after_layer(stream_of(depth, number), around[name].nodes)
                outputs[name] = stage.forward(h, around[name], activation)
            h = outputs
            yield h

    def tables(self, features: FeatureTables) -> dict[str, FeatureTable]:
        """Those that the first layer reads, before they are transformed. Ones that it cannot take are refused."""
        tables = {name: features[name] if each.learned is None else each.learned for name, each in self.inputs.items()}
        for stage in self.stages[0].values():
            stage.check(tables)
        return tables

    @property
    def last(self) -> Stage:
        """Links between two types have one for each, which are alike but for their edge types."""
        return next(iter(self.stages[-1].values()))

    @property
    def layers_read(self) -> int:
        """How many of the last layers' outputs make the network's."""
        return 1 if self.readout is None else self.readout.layers_read

    @property
    def takes_padding(self) -> bool:
        """Whether only our own code would see the blocks and the rows."""
        return self.readout is None and all(stage.takes_padding for each in self.stages for stage in each.values())

    @property
    def out_channels(self) -> int:
        return self.last.out_channels

    def footprint(
        self, features: FeatureTables, sizes: Sequence[HopSizes], dtype: torch.dtype, dropout: Dropout, on_gpu: bool
    ) -> Footprint:
        """The bytes that it needs in a training step in `dtype`. `sizes` are the hops', outermost first."""
        total = Footprint()
        for name, each in self.inputs.items():
            table = features[name] if each.learned is None else each.learned
            if each.transforms or dropout.input > 0 or each.learned is not None:
                total = total.then(Footprint(kept=table.copy_bytes(sources_in(sizes[0], name))))
        for depth, (stages, hop) in enumerate(zip(self.stages, sizes, strict=True)):
            for name, stage in stages.items():
                total = total.then(stage.footprint(hop, dtype.itemsize, on_gpu))
                if depth > 0:  # only these have a gradient for their input
                    width = (len(stage.layers) + 1) * self.stages[depth - 1][name].out_channels
                    total = total.then(Footprint(transient=targets_in(hop, name) * width * dtype.itemsize))
        return total

    def _first_input(
        self, features: FeatureTables, first: Neighbourhoods, dropout: Dropout
    ) -> tuple[Mapping[str, Table], Neighbourhoods]:
        """Only features that must be edited, or that a layer cannot read in place, are copied: a batch's rows alone."""
        tables = self.tables(features)
        reads_by_id = any(around.rows is not None for around in first.values())
        for number, (name, table) in enumerate(tables.items()):
            if table.width == 0:
                continue
            is_edited = self.inputs[name].transforms or dropout.input > 0
            nodes = None
            if reads_by_id and (is_edited or not self._reads_in_place(name, table)):
                first, nodes = compacted(first, name)
                table = table.take(nodes)
            table = self.inputs[name].transformed(table)
            if dropout.input > 0:
                table = table.dropped(dropout.of_input(stream_of(INPUT_DEPTH, number), nodes))
            tables[name] = table
        return tables, first

    def _reads_in_place(self, node_type: str, table: Table) -> bool:
        return all(stage.reads_in_place(node_type, table) for stage in self.stages[0].values())
