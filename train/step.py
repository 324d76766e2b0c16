"""The one training step: sample, forward, loss, backward, exchange, update."""

import itertools
import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.norms.statistics import batch_norms_in, tracking_at
from sagehop.model.tables import FeatureTables
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.hashing import Purpose, Step, derive
from sagehop.runtime.process.generators import seeded
from sagehop.sampler.base_loader import Loader
from sagehop.sampler.capacity import Capacities
from sagehop.train.job import Job
from sagehop.train.precision import Precision
from sagehop.train.row_adam import RowAdam

MEASURED_SEEDS = 1024  # for the statistics of batch norms


@dataclass(frozen=True)
class TrainingStep:
    """Its randomness is a function of the seed and the step's number, so a run can resume at any step.

    Attributes:
        graph, features: The job's, as they have been placed for its device.
        row_optimizer: That of the learned ids, if there are any.
        capacities: If given, every batch is padded to these sizes, so that the step can be replayed.
    """

    job: Job
    graph: Graph
    features: FeatureTables
    loader: Loader
    optimizer: torch.optim.Optimizer
    row_optimizer: RowAdam
    precision: Precision
    ranks: Ranks
    capacities: Capacities | None

    def __call__(self, seeds: Tensor, step: Step) -> Tensor:
        """Learn from this rank's share of a batch, and return the whole batch's loss.

        That is the sum over its seeds, divided by those of a full batch. So a seed counts the same whichever batch it
        is in, and whichever rank has it.
        """
        loss = self._add_up_over_ranks(self.find_gradients(seeds, step))
        self.optimizer.step()
        self.row_optimizer.step(step)
        return loss

    def find_gradients(self, seeds: Tensor, step: Step) -> Tensor:
        """Sample, forward and backward. Returns this rank's part of the loss."""
        job = self.job
        batch = self.loader.sample(seeds, step, self.capacities, self.ranks.part)
        with self.precision.products(), self._generators_for(step):
            with self.precision.autocast():
                outputs = job.model(self.features, batch, dropout_key=(job.config.seed, step), ranks=self.ranks)
            total = job.loss(outputs, self.graph, batch)
            self.optimizer.zero_grad()
            total.backward(torch.full_like(total, 1 / self.loader.full_batch_size))
        return total.detach() / self.loader.full_batch_size

    def measure_norms(self) -> None:
        """Set the batch norms' statistics to those of the model as it predicts: these weights, and no dropout."""
        model = self.job.model
        if not batch_norms_in(model.norms):
            return
        model.eval()
        batches = itertools.islice(self.loader.schedule(0), math.ceil(MEASURED_SEEDS / self.loader.batch_size))
        for step, seeds in batches:
            self.ranks.meet()
            batch = self.loader.sample(seeds, step, part=self.ranks.part)
            with (
                torch.no_grad(),
                self.precision.products(),
                self.precision.autocast(),
                self.ranks.stepping(),
                tracking_at(model.norms, momentum=1 / (step + 1)),  # so that the batches count alike
            ):
                model(self.features, batch, ranks=self.ranks)

    def _generators_for(self, step: Step) -> AbstractContextManager[None]:
        """Seed torch's generators by step and rank, so that after a resume the user's code draws the same numbers."""
        if not self.job.own_code:
            return nullcontext()
        seed = derive(Purpose.OWN_CODE, self.job.config.seed, step, self.ranks.rank)
        return seeded(int(seed), self.graph.device)

    def _add_up_over_ranks(self, loss: Tensor) -> Tensor:
        """Replace each gradient by the ranks' sum, and return that of their losses, all in one message."""
        if self.ranks.alone:
            return loss
        parameters = [parameter for parameter in self.job.model.parameters() if parameter.requires_grad]
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        message = torch.cat([*(gradient.reshape(-1) for gradient in gradients), loss[None]])
        totals = self.ranks.add_up_in_step(message)
        sizes = [parameter.numel() for parameter in parameters]
        for parameter, gradient in zip(parameters, totals[:-1].split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        return totals[-1].clone()  # a view would keep the whole message for an epoch
