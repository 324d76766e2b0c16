"""A loss of the user's own, in place of a task's."""

import copy
from collections.abc import Callable

from torch import Tensor, nn

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.sampler import Batch
from sagehop.train.tasks.task import NodeTask

LossFunction = Callable[[Tensor, Tensor], Tensor]  # from outputs and labels, to each seed's loss

EXAMPLE = "loss=lambda outputs, labels: F.cross_entropy(outputs, labels, reduction='none')"


class OwnLoss:
    """It is called as `Task.loss` is, but never with padding."""

    def __init__(self, task: NodeTask, function: LossFunction) -> None:
        if not callable(function) or isinstance(function, type):
            raise InputError(f"loss must be a function of outputs and labels, such as {EXAMPLE}, not {function!r}.")
        if isinstance(function, nn.Module) and any(weight.requires_grad for weight in function.parameters()):
            raise InputError("loss has weights of its own, which fit would neither train nor save.")
        self.task = task
        self.function = function

    def __call__(self, outputs: Tensor, graph: Graph, batch: Batch) -> Tensor:
        outputs = outputs.float()
        seeds = batch.seeds
        if len(seeds) == 0:  # a rank's share of a short batch
            return outputs.sum()
        targets = self.task.targets(graph.y[seeds])
        return self._of_each(self.function(outputs, targets), outputs, targets).sum()

    def tried_on(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, for made-up rows. A module's state is left as it is."""
        function = copy.deepcopy(self.function) if isinstance(self.function, nn.Module) else self.function
        try:
            losses = function(outputs.clone(), targets)
        except Exception as error:  # the user's code may raise anything
            raise InputError(
                f"loss was tried on outputs of {tuple(outputs.shape)} and labels of {tuple(targets.shape)} in "
                f"{targets.dtype}, and raised {type(error).__name__}: {error}"
            ) from error
        return self._of_each(losses, outputs, targets)

    def _of_each(self, losses: object, outputs: Tensor, targets: Tensor) -> Tensor:
        """What the function gave, checked, and as a vector. A loss for each of a seed's outputs is averaged."""
        is_one_number = len(outputs) == 1 and isinstance(losses, Tensor) and losses.dim() == 0  # after a squeeze
        shapes = (outputs.shape[:1], (len(outputs), 1), outputs.shape)
        if not isinstance(losses, Tensor) or not (losses.shape in shapes or is_one_number):
            found = f"the shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
            raise InputError(
                f"loss must give each seed's loss, as {EXAMPLE} does. For outputs of the shape {tuple(outputs.shape)} "
                f"and labels of {tuple(targets.shape)}, it gave {found}."
            )
        if outputs.requires_grad and not losses.requires_grad:
            raise InputError("loss must be differentiable in the outputs, but its result has no gradient.")
        return losses.reshape(len(outputs), -1).mean(1)
