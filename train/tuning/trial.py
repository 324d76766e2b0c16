"""One trial's training, which is a call of `fit` in the trial's own folder."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from sagehop.graph import Graph
from sagehop.model.layers.building import MakeConv
from sagehop.runtime import DivergedError, InputError, backends, limits
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.manifest import Json
from sagehop.train import memory
from sagehop.train.config import Config
from sagehop.train.epochs import OnEpoch, OnStep
from sagehop.train.fitting import fit
from sagehop.train.job import Job, prepare
from sagehop.train.placement import gigabytes
from sagehop.train.plan import GROWTH
from sagehop.train.runs import run_folder
from sagehop.train.runs.checkpoints import CHECKPOINTS, Checkpoints
from sagehop.train.runs.result import Result
from sagehop.train.tasks.own_loss import LossFunction
from sagehop.train.tuning.quiet import only_warnings


class Pruned(Exception):
    """It ends a trial with no checkpoint and no final scores."""


class OutOfTime(KeyboardInterrupt):
    """It ends a trial as an interrupt does, with a checkpoint."""


@dataclass(frozen=True)
class Fitter:
    """What every trial gives to `fit`."""

    graph: Graph
    conv: MakeConv | None = None
    loss: LossFunction | None = None

    def job(self, config: Config) -> Job:
        return prepare(self.graph, config, self.conv, self.loss)

    def fit(
        self, config: Config, folder: Path, on_step: OnStep | None = None, on_epoch: OnEpoch | None = None
    ) -> Result:
        config = replace(config, out=str(folder))
        with only_warnings("sagehop"):
            return fit(self.graph, config, conv=self.conv, loss=self.loss, on_step=on_step, on_epoch=on_epoch)

    def finish_early(self, config: Config, folder: Path) -> Result:
        """Score a stopped run as one of `config.epochs`, which it has done. It can go on afterwards, as any run."""
        manifest = run_folder.MANIFEST.read(folder)
        run_folder.MANIFEST.write(folder, **{**manifest, "epochs": config.epochs})
        return self.fit(config, folder)

    def require_memory(self, config: Config) -> None:
        """A host that runs out of memory kills the process, so that must be foreseen. On a GPU `fit` does it."""
        if backends.is_gpu(devices.choose(config.device, self.graph.device)):
            return
        job = self.job(config)
        needed = memory.step_bytes(job, memory.measured_sizes(job, config.batch_size, GROWTH), on_gpu=False)
        needed += memory.training_state_bytes(job)
        if needed > limits.free_memory():
            raise MemoryError(f"a step needs {gigabytes(needed)}")


def saved_history(folder: Path) -> list[Json]:
    """The epochs from which the run in `folder` would go on."""
    latest = Checkpoints(folder / CHECKPOINTS).latest()
    return latest[0].history if latest else []


def failure_in(error: Exception, is_recipe: bool) -> str | None:
    """What went wrong, if the trial's settings are to blame and so the search can go on."""
    is_torchs_allocator = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    if isinstance(error, MemoryError) or is_torchs_allocator:
        return f"Out of memory: {error}"
    if isinstance(error, DivergedError):
        return str(error)
    if not isinstance(error, InputError) or isinstance(error.__cause__, OSError):  # such as a full disk
        return None
    ran_out_of_gpu_memory = isinstance(error.__cause__, torch.OutOfMemoryError)
    return str(error) if ran_out_of_gpu_memory or not is_recipe else None  # the recipe is refused as by `train`
