"""The weights that a run validates and keeps: the model's own, or their running average."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from sagehop.train.runs.checkpoints import State

RECENCY = 9  # step t counts as t to the power of 8, so the average is on the whole a tenth of the run behind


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
    """

    def __init__(self, model: nn.Module) -> None:
        self._weights = {name: each.detach() for name, each in model.named_parameters() if each.requires_grad}
        self._averages = {name: weight.clone() for name, weight in self._weights.items()}
        self._set_aside: dict[str, Tensor] | None = None

    def update(self, step: int) -> None:
        share_of_this_step = RECENCY / (step + RECENCY)
        blend = get_ema_multi_avg_fn(decay=1 - share_of_this_step)
        blend(list(self._averages.values()), list(self._weights.values()), None)

    @contextmanager
    def in_model(self) -> Iterator[None]:
        """In the model's own memory, which is what a replayed validation reads."""
        self._set_aside = {name: weight.clone() for name, weight in self._weights.items()}
        try:
            _copy(self._averages, to=self._weights)
            yield
        finally:
            self._put_back()

    def state(self) -> State:
        self._put_back()  # a stop may have cut that short
        return {"average": self._averages}

    def restore(self, state: State) -> None:
        _copy(state["average"], to=self._averages)

    def _put_back(self) -> None:
        if self._set_aside is not None:
            _copy(self._set_aside, to=self._weights)
            self._set_aside = None


@torch.no_grad()
def _copy(tensors: dict[str, Tensor], to: dict[str, Tensor]) -> None:
    for name, target in to.items():
        target.copy_(tensors[name])
