"""Adam for learned ids. A step updates only the rows that it touched, so its cost does not grow with the table."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from sagehop.model.kernels import kernels_for
from sagehop.model.kernels.adam import MEAN_DECAY, SQUARE_DECAY, AdamTables
from sagehop.model.tables.learned import IdEmbedding, Touched
from sagehop.runtime import InputError, backends
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.hashing import Step
from sagehop.runtime.memory import pool
from sagehop.sampler import Block
from sagehop.sampler.frontier import relabel_each
from sagehop.train.runs.checkpoints import State


class RowAdam:
    """As torch's `SparseAdam`: a row that is not touched keeps its value and its moments.

    A step takes the sum of all the backward passes since the last, so gradients may be accumulated.

    Args:
        embeddings: A model's `embeddings`, once it is on its device.
        rows_repeat: Whether one rank's batch may list a node twice, as it does under time.
        is_padded: Whether every rank's batch has the same sizes.
    """

    def __init__(
        self,
        embeddings: Mapping[str, IdEmbedding],
        lr: float,
        ranks: Ranks | None = None,
        *,
        rows_repeat: bool = True,
        is_padded: bool = False,
    ) -> None:
        if not isinstance(embeddings, Mapping):
            raise InputError(f"RowAdam takes model.embeddings, not a {type(embeddings).__name__}.")
        if not 0 <= lr < math.inf:
            raise InputError(f"lr must be finite and not negative, not {lr}.")
        self._embeddings = list(embeddings.values())
        for embedding in self._embeddings:
            embedding.touched = []
        self._tables = [_with_moments(embedding.weight) for embedding in self._embeddings]
        self._lr = lr
        self._ranks = ranks or Ranks()
        self._must_add_up = rows_repeat or not self._ranks.alone
        self._is_padded = is_padded

    @torch.no_grad()
    def step(self, step: Step) -> None:
        """After the backward pass of `step`, which counts from 0."""
        if not self._tables:
            return
        rate = self._rate(step)
        for embedding, tables in zip(self._embeddings, self._tables, strict=True):
            if embedding.weight is not tables.weight:
                raise InputError("The model was moved or cast after its RowAdam was made. Make that afterwards.")
            passes, embedding.touched = embedding.touched, []
            if not passes:
                continue
            rows, grad = _joined(passes)
            if not self._ranks.alone:
                rows, grad = self._of_all_ranks(rows, grad)
            if self._must_add_up or len(passes) > 1:
                rows, grad = _added_up(rows, grad, len(tables.weight))
            kernels_for(grad).adam_rows(tables, rows, grad, rate)

    def state(self) -> State:
        """What a checkpoint needs of it."""
        moments = {}
        for number, tables in enumerate(self._tables):
            moments[f"{number}/mean"] = tables.mean
            moments[f"{number}/square"] = tables.square
        return {"row_adam": moments} if moments else {}

    def restore(self, state: State) -> None:
        for group, moments in self.state().items():
            for name, tensor in moments.items():
                tensor.copy_(state[group][name])

    def _rate(self, step: Step) -> Tensor:
        """With the bias correction. It is made on the device, as a replay would keep a number for ever."""
        if not isinstance(step, Tensor):
            step = torch.full((1,), step, device=self._tables[0].weight.device)
        steps = step.double() + 1
        return (self._lr * (1 - SQUARE_DECAY**steps).sqrt() / (1 - MEAN_DECAY**steps)).float()

    def _of_all_ranks(self, rows: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        ranks = self._ranks
        if not self._is_padded:
            longest = int(ranks.join_in_step(rows.new_full((1,), len(rows))).max())
            grad = torch.nn.functional.pad(grad, (0, 0, 0, longest - len(rows)))
            rows = torch.nn.functional.pad(rows, (0, longest - len(rows)), value=-1)
        rows, grad = ranks.join_in_step(rows), ranks.join_in_step(grad)
        if backends.is_gpu(rows.device):
            return rows, grad
        return rows[rows >= 0], grad[rows >= 0]  # the CPU's kernels take no padding


def _joined(passes: Sequence[Touched]) -> Touched:
    if len(passes) == 1:
        return Touched(passes[0].rows, passes[0].grad.contiguous())
    return Touched(torch.cat([each.rows for each in passes]), torch.cat([each.grad for each in passes]))


def _with_moments(weight: Tensor) -> AdamTables:
    mean, square = (pool.table(*weight.shape, dtype=weight.dtype, device=weight.device).zero_() for _ in range(2))
    return AdamTables(weight, mean, square)


def _added_up(rows: Tensor, grad: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Each row once, with the sum of its gradients. That is the backward pass of gathering the rows."""
    capacity = min(len(rows), num_nodes) if backends.is_gpu(rows.device) else None
    distinct, (places,) = relabel_each(rows[:0], [rows], num_nodes, capacity)
    gathering = Block.one_edge_each(places, len(distinct), capacity)
    return distinct, kernels_for(grad).aggregate_backward(grad, gathering, "sum", None, grad.size(1), False)
