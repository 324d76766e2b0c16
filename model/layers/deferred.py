"""On a GPU, a hidden layer's output that is left for its reader to compute."""

from torch import Tensor

from sagehop.model import gpu_ops
from sagehop.model.kernels import Activation
from sagehop.model.layers.layer import Product
from sagehop.model.tables import DenseTable, Table
from sagehop.sampler import Block


class DeferredTable(Table):
    """`product.compute(activation)`. A next layer that only aggregates it never needs it whole."""

    def __init__(self, product: Product, activation: Activation) -> None:
        self._content: Product | DenseTable = product
        self._activation = activation
        self.shape = (len(product.x), len(product.weight))
        self.dtype = product.x.dtype
        self.device = product.x.device

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self._computed().tensors

    def aggregate(self, block: Block, reduce: str, roots: Table | None, rows: Tensor | None) -> Tensor:
        block.check()
        targets_come_first = roots is self and rows is None
        if isinstance(self._content, Product) and targets_come_first and gpu_ops.activates_as_it_reads(block, reduce):
            return gpu_ops.aggregate_of_product(*self._content, self._activation, block)
        return super().aggregate(block, reduce, roots, rows)

    def take(self, rows: Tensor) -> Table:
        return self._computed().take(rows)

    def run(self, start: int, stop: int) -> Table:
        return self._computed().run(start, stop)

    def dense(self) -> Tensor:
        return self._computed().dense()

    def linear(self, weight: Tensor) -> Tensor:
        return self._computed().linear(weight)

    def _computed(self) -> DenseTable:
        if isinstance(self._content, Product):
            self._content = DenseTable(self._content.compute(self._activation))
        return self._content
