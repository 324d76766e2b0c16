"""A job's training steps and validation, set up on its device. Nothing here writes a run's files."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor

from sagehop.runtime import backends
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.memory import pool
from sagehop.train import neighbour_means, scoring
from sagehop.train.averaging import AveragedWeights, LatestWeights
from sagehop.train.divergence import diverged
from sagehop.train.job import Job
from sagehop.train.optimizer import moments_of, new_optimizer, restore_moments
from sagehop.train.plan import Plan, make_plan
from sagehop.train.precision import Precision, dtype_of
from sagehop.train.replaying import replaying
from sagehop.train.resident import Resident
from sagehop.train.row_adam import RowAdam
from sagehop.train.runs.checkpoints import State
from sagehop.train.step import TrainingStep

REPLAYS_BETWEEN_MEETINGS = 8  # a meeting takes the host about as long as a replay takes the GPU


class Trainer:
    """Each of `ranks` takes a share of every batch.

    Args:
        plan: By default one is made.
        scratch: Where exact validation may put what does not fit in memory.
        dtype: That of the features. By default the precision's.

    Attributes:
        resident: The graph on the device. It can outlive the trainer, for the final scores.
        stride: The steps between two meetings of the ranks.
    """

    def __init__(
        self,
        job: Job,
        ranks: Ranks | None = None,
        plan: Plan | None = None,
        *,
        scratch: Path | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.job = job
        self.ranks = ranks = ranks or Ranks()
        self.plan = plan = plan or make_plan(job, ranks)
        config, device, replays = job.config, plan.device, plan.replays
        self.stride = REPLAYS_BETWEEN_MEETINGS if replays.training and not ranks.alone else 1

        # On the CPU, ranks share a mapped store, which a copy for each of them would undo.
        shares_store = not backends.is_gpu(device) and not ranks.alone
        self.resident = Resident(job.graph, device, plan.placement, job.features_for(device))
        if dtype is None:
            dtype = torch.float32 if shares_store else dtype_of(config.precision)
        features = self.resident.features(dtype)
        graph = self.resident.graph
        sampled = self.resident.graph_for_sampling(features, shared=shares_store)

        self.model = job.model.to(device)
        self._agree_on_own_layers([*self.model.parameters(), *self.model.buffers()])
        self.optimizer = new_optimizer(self.model, config, device, replayed=replays.training is not None)
        self._row_optimizer = RowAdam(
            self.model.embeddings,
            config.id_lr or config.lr,
            ranks,
            rows_repeat=graph.is_timed,
            is_padded=replays.training is not None,
        )
        means = neighbour_means.computed(job.means, graph, features, self.model) if plan.keeps_means else {}
        job = dataclasses.replace(job, means=means)  # not `self.job`, which outlives them
        self.loader = job.loader(sampled)

        precision = Precision(config.precision, device)
        self.step = TrainingStep(
            job, graph, features, self.loader, self.optimizer, self._row_optimizer, precision, ranks, replays.training
        )
        self._kept = LatestWeights()
        if config.average_weights:
            self._kept = AveragedWeights(self.model, self.step.measure_norms, job.averaged_rows, len(self.loader))
        self._cuda_graphs = ExitStack()
        most_seeds = math.ceil(self.loader.full_batch_size / ranks.size) * ranks.size  # so all the shares are alike
        self._run_step = self._cuda_graphs.enter_context(replaying(self.step, replays.training, most_seeds, device))
        scorer = scoring.scorer_for(job, graph, features, precision, ranks, scratch)
        self._scorer = self._cuda_graphs.enter_context(scorer.for_epochs(sampled, replays.validation, self.stride))

    def steps(self, epoch: int, first: int = 0) -> Iterator[Tensor]:
        """Train for an epoch from its step `first`, both counted from 0, yielding each step's loss.

        On a GPU the host does not wait for it.
        """
        self.model.train()
        for step, seeds in self.loader.schedule(epoch, first):
            if not self.model.training:  # the caller has scored it since the last step
                self.model.train()
            with self.ranks.stepping():
                loss = self._run_step(seeds, step)
            self._kept.update(step)
            if not backends.is_gpu(self.plan.device):
                self._check_loss(float(loss), step)
            yield loss

    def add_losses(self, total: float, losses: Sequence[Tensor], epoch: int, first: int = 0) -> float:
        """`total` plus the loss of each seed, from what `steps` yielded, in an order that a resume keeps."""
        for step, loss in enumerate(torch.stack(list(losses)).tolist(), epoch * len(self.loader) + first):
            self._check_loss(loss, step)
            total += loss * self.loader.full_batch_size
        return total

    def validate(self) -> float:
        """The score of the weights that `kept_weights` gives."""
        self._agree_on_own_layers(list(self.model.buffers()))
        with self._kept.in_model():
            return self._scorer.validate()

    def kept_weights(self) -> dict[str, Tensor]:
        """A copy of the `state_dict` that the run would end with now."""
        with self._kept.in_model():
            return {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def state(self) -> State:
        return {
            "model": self.model.state_dict(),
            "adam": moments_of(self.optimizer, self.model),
            **self._row_optimizer.state(),
            **self._kept.state(),
        }

    def restore(self, state: State) -> None:
        """Before the first step, as a captured one would keep the optimizer's old tensors."""
        self.model.load_state_dict(state["model"])
        restore_moments(self.optimizer, self.model, state["adam"])
        self._row_optimizer.restore(state)
        self._kept.restore(state)

    def close(self) -> None:
        """Free the CUDA graphs, the gradients and the steps' buffers."""
        self._cuda_graphs.close()
        self.optimizer.zero_grad()
        pool.release()

    def _agree_on_own_layers(self, tensors: list[Tensor]) -> None:
        """The user's layers may start from other numbers on each rank, and keep statistics of a rank's own rows."""
        if self.job.conv is not None:
            self.ranks.broadcast(tensors)

    def _check_loss(self, loss: float, step: int) -> None:
        if not math.isfinite(loss):
            epoch = step // len(self.loader)
            raise diverged(self.job, f"The loss became {loss} in epoch {epoch + 1}, at step {step + 1}")
