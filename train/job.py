"""`fit`: a run from its settings to its result."""

import dataclasses
import logging
from contextlib import ExitStack, nullcontext
from typing import Any

import torch

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.runtime.cpu.jit import thread_count
from sagehop.runtime.disk.files import as_path
from sagehop.runtime.distributed import messages
from sagehop.runtime.distributed.rendezvous import joined, require_same
from sagehop.runtime.stopping import stopping
from sagehop.train.config import Config
from sagehop.train.epochs import Attempt, OnStep
from sagehop.train.health import self_test
from sagehop.train.placement import LOWER
from sagehop.train.runs.checkpoints import Progress
from sagehop.train.runs.run_folder import Result, RunFolder
from sagehop.train.trainer import Trainer

log = logging.getLogger(__name__)

messages.allow(Progress, Result)  # the first rank reads them from the run folder, and sends them to the others


def fit(graph: Graph, config: Config | None = None, *, on_step: OnStep | None = None, **settings: Any) -> Result:
    """Train GraphSAGE on `graph`, and return the exact scores of the best validation epoch.

    A run that was stopped goes on from its last checkpoint, and one that has finished is not repeated.
    SIGTERM, SIGINT, SIGUSR1 and the time budget save it and raise `sagehop.runtime.stopping.Stopped`.
    Progress goes to the `sagehop` logger at the INFO level. Under torchrun or srun, every process must call it.

    Args:
        graph: It needs features, labels, and train and valid splits.
        config: The settings. By default `Config()`.
        on_step: Called after each step with the steps done and the most that there will be.
        **settings: Overrides of `config`.
    """
    config = dataclasses.replace(config or Config(), **settings)
    with torch.inference_mode(False), torch.enable_grad(), ExitStack() as ending:
        stopper = ending.enter_context(stopping(config.time_budget))
        ranks = ending.enter_context(
            joined(config.distributed, config.device, config.threads, config.rank_timeout, stopper)
        )
        try:
            trainer = Trainer(graph, config, ranks)
            ending.callback(trainer.stop)
            self_test.require_sound(  # only now, so that the plan sees the same free memory with it and without
                trainer.device,
                precision=config.precision,
                in_host=trainer.plan.placement != "device",
                capture=trainer.plan.training is not None,
            )
            config, data = trainer.config, graph.digest()
            require_same(ranks, {"data": data, **config.identity(), "epochs": config.epochs, "capture": config.capture})
            run = RunFolder.find(config, data) if ranks.leads else None
            folder = ranks.from_lead(run and run.path)
            trainer.scratch = as_path(config.scratch or folder)
            with run.claim() if run else nullcontext():
                if ranks.from_lead(run and run.finished):
                    log.info("This run has finished already.")
                else:
                    if run:
                        _announce(trainer, run)
                    Attempt(trainer, run, stopper, on_step).run()
            return ranks.from_lead(run and run.result())
        except torch.OutOfMemoryError as error:
            raise InputError(f"The GPU ran out of memory. {LOWER} or --placement host.") from error


def _announce(trainer: Trainer, run: RunFolder) -> None:
    config, graph, model = trainer.config, trainer.graph, trainer.model
    threads = ("" if trainer.ranks.alone else f"{trainer.ranks.size} ranks of ") + f"{thread_count()} threads"
    log.info(
        f"Training {sum(p.numel() for p in model.parameters()):,} parameters on {graph.num_nodes:,} nodes and "
        f"{graph.num_edges:,} edges ({graph.device.type}, {config.precision}, {threads}) in {run.path}"
    )
    for note in trainer.plan.notes:
        log.info(note)
