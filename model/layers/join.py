"""How the edge types into one type of node, and those nodes' own rows, make one output."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from sagehop.graph import EdgeType
from sagehop.model.layers.degrees import DegreeTerm
from sagehop.model.layers.layer import Footprint, Layer, Messages, Output
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.tables import Table

Layers = Mapping[EdgeType, Layer]


class JoinCut(NamedTuple):
    """A join and layers whose output is the last product's input, and the weights for its columns, in their order."""

    join: "Join"
    layers: Layers
    weights: tuple[Tensor, ...]
    bias: Tensor


class Join(ABC):
    """`takes_padding` says whether its own part can be given padded blocks."""

    takes_padding = True

    @abstractmethod
    def __call__(
        self, layers: Layers, sources: Mapping[EdgeType, Table], roots: Table, neighbourhood: Neighbourhood
    ) -> Output:
        """The targets' output, from the messages that each of `layers` has made of its sources."""

    @abstractmethod
    def out_channels(self, layers: Layers) -> int: ...

    @abstractmethod
    def target_elements(self, layers: Layers) -> int:
        """The numbers for each target in the largest tensor that it makes."""

    @abstractmethod
    def footprint(self, layers: Layers, targets: int, itemsize: int) -> Footprint:
        """What it adds to the layers' own in a training step."""

    def check(self, roots: Table) -> None:  # noqa: B027
        """Refuse targets' rows that the layers have not checked already."""

    def narrowed(self, layers: Layers) -> Layer | None:
        """As `Layer.narrowed`, for the whole."""
        return None

    def cut_before_product(self, layers: Layers) -> JoinCut | None:
        """As `Layer.cut_before_product`, for the whole."""
        return None


class Alone(Join):
    """In a plain graph the one layer has the root's weight and the bias too. A degree's term may be added."""

    def __init__(self, degree: DegreeTerm | None = None) -> None:
        self._degree = degree
        self.takes_padding = degree is None or degree.takes_padding

    def __call__(
        self, layers: Layers, sources: Mapping[EdgeType, Table], roots: Table, neighbourhood: Neighbourhood
    ) -> Output:
        ((edge_type, layer),) = layers.items()
        output = layer.update(Messages(sources[edge_type], roots), neighbourhood)
        return output if self._degree is None else self._degree.added_to(output, neighbourhood)

    def out_channels(self, layers: Layers) -> int:
        return _only(layers).out_channels

    def target_elements(self, layers: Layers) -> int:
        return _only(layers).target_elements()

    def footprint(self, layers: Layers, targets: int, itemsize: int) -> Footprint:
        if self._degree is None:
            return Footprint()
        return Footprint(transient=2 * targets * self.out_channels(layers) * itemsize)  # its term, and the rest

    def narrowed(self, layers: Layers) -> Layer | None:
        return _only(layers).narrowed()

    def cut_before_product(self, layers: Layers) -> JoinCut | None:
        cut = _only(layers).cut_before_product() if self._degree is None else None
        if cut is None:
            return None
        return JoinCut(self, dict.fromkeys(layers, cut.operands), (cut.neighbour_weight, cut.root_weight), cut.bias)


def _only(layers: Layers) -> Layer:
    (layer,) = layers.values()
    return layer
