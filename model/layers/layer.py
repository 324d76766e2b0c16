"""What training and exact inference ask of a layer."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

from torch import Tensor

from sagehop.model import ops
from sagehop.model.kernels import Activation
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.tables import Table
from sagehop.sampler.capacity import HopSize

IGNORES_WEIGHTS = (
    "These edges have weights, which this layer would ignore. Only SAGEConv's fused mean uses them: no other "
    "aggregator or layer, and none with hooks."
)


class Messages(NamedTuple):
    """For each row of a layer's input: what it sends along its edges, and what it brings as a target."""

    sources: Table
    roots: Table


class Output(Protocol):
    """A layer's output, which may not have been computed yet."""

    def compute(self, activation: Activation | None = None) -> Tensor: ...


class Product(NamedTuple):
    """A layer's output as `x @ weight.T + bias`, not yet multiplied, so that what follows can join the product."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None

    def compute(self, activation: Activation | None = None) -> Tensor:
        return ops.linear(self.x, self.weight, self.bias, activation)


class Finished(NamedTuple):
    """A layer's output that has been computed."""

    values: Tensor

    def compute(self, activation: Activation | None = None) -> Tensor:
        return self.values if activation is None else ops.activate(self.values, activation)


class Footprint(NamedTuple):
    """Bytes of a training step: those kept until the backward pass, and the most that are needed for a moment."""

    kept: int = 0
    transient: int = 0

    def then(self, other: "Footprint") -> "Footprint":
        return Footprint(self.kept + other.kept, max(self.transient, other.transient))


class Cut(NamedTuple):
    """A layer in two parts: one whose output is `[aggregate | root]`, and the weights that are then applied to that."""

    operands: "Layer"
    neighbour_weight: Tensor
    root_weight: Tensor
    bias: Tensor


class Layer(ABC):
    """One round of message passing. It reads its weights from a module, and is made afresh for each forward pass.

    Attributes:
        message_width: The width of the sources' messages, or None if they are the input's rows as they are.
        reduce: The kernels' name for its aggregator, if that is one of theirs. Those treat each column alone.
        takes_padding: Whether it can be given a padded block.
    """

    in_channels: int
    out_channels: int
    message_width: int | None = None
    reduce: str | None = None
    takes_padding = False

    def messages(self, table: Table) -> Messages:
        """The work that is done once for each row of the input, however many targets then use it."""
        return Messages(table, table)

    @abstractmethod
    def update(self, messages: Messages, neighbourhood: Neighbourhood) -> Output:
        """The output for the neighbourhood's targets."""

    def check(self, table: Table) -> None:  # noqa: B027
        """Refuse an input that its kernels cannot take. A layer that calls a module leaves that to the module."""

    def reads_in_place(self, table: Table) -> bool:
        """Whether a training step should give it all of `table`, rather than a copy of the batch's rows."""
        return False

    def fastest_for(self, size: HopSize) -> "Layer":
        """The layer with the same result that is fastest for so many sources, edges and targets."""
        return self

    def narrowed(self) -> "Layer | None":
        """The layer with the same result whose messages are narrower than its input and replace it, if there is one."""
        return None

    def cut_before_product(self) -> Cut | None:
        """None unless it ends with one product of its aggregate and its root, each as wide as its input."""
        return None

    @abstractmethod
    def footprint(self, size: HopSize, itemsize: int) -> Footprint:
        """Of a training step in a type of `itemsize` bytes, without the layer's input and output."""

    @abstractmethod
    def edge_elements(self, on_gpu: bool) -> int:
        """The numbers that `update` holds at once for each edge."""

    def target_elements(self) -> int:
        """The numbers for each target in the largest tensor that `update` makes."""
        return max(2 * self.in_channels, self.out_channels)
