"""The weights that a run validates and keeps: the model's own, or their running average."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from sagehop.model.base import Model
from sagehop.train.runs.checkpoints import State

RECENCY = 9  # step t counts as t to the power of 8, so the average is on the whole a tenth of the run behind
ROWS_IN_AN_EPOCH = 8  # times that learned rows are taken into their average


class LatestWeights:
    """Those that the last step left."""

    def update(self, step: int) -> None:
        """Take in the weights that `step`, counted from 0, has left. On a GPU the host does not wait."""

    @contextmanager
    def in_model(self) -> Iterator[None]:
        """Inside, the model has these weights."""
        yield

    def state(self) -> State:
        """What a checkpoint needs of them."""
        return {}

    def restore(self, state: State) -> None:
        pass


class AveragedWeights(LatestWeights):
    """Polynomial-decay averaging (Shamir and Zhang 2013).

    It removes the steps' noise as a falling learning rate would, but need not know when the run will end.

    Args:
        measure_norms: Sets the model's batch statistics for its present weights. No step saw the average.
        rows: Tables of learned rows to average too, by name. A step's cost must not grow with them, so they are
            taken in only a few times in each epoch of `steps_in_epoch`.
    """

    def __init__(
        self, model: Model, measure_norms: Callable[[], None], rows: dict[str, Tensor], steps_in_epoch: int
    ) -> None:
        self._model = model
        self._measure_norms = measure_norms
        self._parameters = {name: each.detach() for name, each in model.named_parameters() if each.requires_grad}
        self._rows = rows
        self._steps_between_rows = max(1, steps_in_epoch // ROWS_IN_AN_EPOCH)
        self._weights = self._parameters | rows
        self._averages = _clones(self._weights)
        self._measured: dict[str, Tensor] | None = None  # the buffers that go with the present average
        self._set_aside: dict[str, Tensor] | None = None  # the model's own tensors, while it has the average

    def update(self, step: int) -> None:
        done = step + 1
        self._take_in(self._parameters, range(step, done))
        if self._rows and done % self._steps_between_rows == 0:
            self._take_in(self._rows, range(done - self._steps_between_rows, done))
        self._measured = None

    @contextmanager
    def in_model(self) -> Iterator[None]:
        """In the model's own memory, which is what a replayed validation reads."""
        self._set_aside = _clones(self._weights | self._buffers())
        try:
            _copy(self._averages, to=self._weights)
            if self._measured is None:
                self._measure_norms()
                self._measured = _clones(self._buffers())
            else:
                _copy(self._measured, to=self._buffers())
            yield
        finally:
            self._put_back()

    def state(self) -> State:
        self._put_back()  # a stop may have cut that short
        return {"average": self._averages}

    def restore(self, state: State) -> None:
        """The model has been restored. Rows of which the checkpoint has no average start from their own values."""
        _copy(self._rows | state["average"], to=self._averages)

    def _take_in(self, weights: dict[str, Tensor], steps: range) -> None:
        """As if each of `steps` had left these weights."""
        blend = get_ema_multi_avg_fn(decay=math.prod(1 - RECENCY / (step + RECENCY) for step in steps))
        blend([self._averages[name] for name in weights], list(weights.values()), None)

    def _buffers(self) -> dict[str, Tensor]:
        return dict(self._model.norms.named_buffers(prefix="norms"))

    def _put_back(self) -> None:
        if self._set_aside is not None:
            _copy(self._set_aside, to=self._weights | self._buffers())
            self._set_aside = None


def _clones(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}


@torch.no_grad()
def _copy(tensors: dict[str, Tensor], to: dict[str, Tensor]) -> None:
    for name, target in to.items():
        target.copy_(tensors[name])
