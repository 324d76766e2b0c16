"""One layer's work for one type of target, and what follows it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from sagehop.graph import EdgeType
from sagehop.model import ops
from sagehop.model.kernels import Activation
from sagehop.model.layers.deferred import DeferredTable
from sagehop.model.layers.join import Join, Layers
from sagehop.model.layers.layer import Footprint, Output, Product
from sagehop.model.layers.neighbourhood import Neighbourhood, size_of
from sagehop.model.norms.norm import Norm
from sagehop.model.residuals import Residual
from sagehop.model.tables import DenseTable, Table
from sagehop.runtime import backends
from sagehop.sampler.capacity import HopSizes, targets_in


@dataclass(frozen=True)
class Stage:
    """`layers` has one for each edge type into `node_type`. The last stage has no norm, activation or residual."""

    node_type: str
    layers: Layers
    join: Join
    norm: Norm | None = None
    residual: Residual | None = None
    is_last: bool = False

    def forward(self, h: Mapping[str, Table], neighbourhood: Neighbourhood, activation: Activation) -> Table:
        """A training step's way: the messages of the batch's sources, and then the update of its targets."""
        blocks = neighbourhood.blocks
        stage = self.fastest_for({edge_type: size_of(block) for edge_type, block in blocks.items()})
        roots = h[self.node_type]
        sources = {}
        for edge_type, layer in stage.layers.items():
            table = neighbourhood.means.get(edge_type, h[edge_type.src])
            if len(table) > blocks[edge_type].num_src:  # PyG's trimming has left rows that no edge comes from
                table = roots = table.run(0, blocks[edge_type].num_src)
            sources[edge_type] = layer.messages(table).sources
        output = self.join(stage.layers, sources, roots, neighbourhood)
        is_only_activated = not self.is_last and self.norm is None and self.residual is None
        if is_only_activated and isinstance(output, Product) and backends.on_triton(output.x):
            return DeferredTable(output, activation)
        return DenseTable(self._finished(output, roots, neighbourhood, activation))

    def update(
        self, sources: Mapping[EdgeType, Table], roots: Table, neighbourhood: Neighbourhood, activation: Activation
    ) -> Tensor:
        """`activation(norm(layer(h))) + residual(h)` for the targets, where `activation` is ReLU and dropout."""
        output = self.join(self.layers, sources, roots, neighbourhood)
        return self._finished(output, roots, neighbourhood, activation)

    def _finished(self, output: Output, roots: Table, neighbourhood: Neighbourhood, activation: Activation) -> Tensor:
        """The last product may have been left unmade, so that the norm and the activation can join that kernel."""
        if self.is_last:
            return output.compute()
        if self.norm is None:
            h = output.compute(activation)
        else:
            h = self.norm.activated(output, activation, neighbourhood.rows_read)
        if self.residual is not None:
            h = ops.add(h, self.residual(neighbourhood.own_rows(roots, len(h)), h.dtype))
        return h

    def check(self, h: Mapping[str, Table]) -> None:
        """Refuse an input that its kernels cannot take."""
        for edge_type, layer in self.layers.items():
            layer.check(h[edge_type.src])
        self.join.check(h[self.node_type])

    def reads_in_place(self, node_type: str, table: Table) -> bool:
        """Whether a training step should give it all of this type's `table`, rather than a copy of the batch's rows."""
        layers = [layer for edge_type, layer in self.layers.items() if edge_type.src == node_type]
        if not layers and node_type == self.node_type:
            return table.readable_in_place
        return all(layer.reads_in_place(table) for layer in layers)

    def fastest_for(self, sizes: HopSizes) -> "Stage":
        return self.with_layers({each: layer.fastest_for(sizes[each]) for each, layer in self.layers.items()})

    def with_layers(self, layers: Layers) -> "Stage":
        return self if layers == self.layers else dataclasses.replace(self, layers=layers)

    @property
    def out_channels(self) -> int:
        return self.join.out_channels(self.layers)

    @property
    def takes_padding(self) -> bool:
        layers_do = all(layer.takes_padding for layer in self.layers.values())
        return layers_do and all(part.takes_padding for part in (self.join, self.norm, self.residual) if part)

    def footprint(self, sizes: HopSizes, itemsize: int, on_gpu: bool) -> Footprint:
        """The bytes that it needs in a training step."""
        targets = targets_in(sizes, self.node_type)
        elements = targets * self.out_channels
        total = Footprint(kept=elements * itemsize, transient=elements * itemsize)  # the output, and its gradient
        for edge_type, layer in self.layers.items():
            total = total.then(layer.footprint(sizes[edge_type], itemsize))
        total = total.then(self.join.footprint(self.layers, targets, itemsize))
        if self.norm is not None:
            total = total.then(self.norm.footprint(elements, itemsize, on_gpu))
        if self.residual is not None:
            total = total.then(Footprint(kept=2 * elements * itemsize))  # its term, and the sum
        return total
