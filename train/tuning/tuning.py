"""`tune`: a search from its request to its best run."""

import logging
import time
from dataclasses import replace

from sagehop.graph import Graph
from sagehop.model.layers.building import MakeConv
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import locked
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.distributed.rendezvous import joined
from sagehop.runtime.stopping import stopping
from sagehop.train import arguments
from sagehop.train.config import Config
from sagehop.train.epochs import OnStep
from sagehop.train.job import Job, outline_of
from sagehop.train.progress import notebook_progress
from sagehop.train.runs.result import Result
from sagehop.train.tasks.metrics import metric_named
from sagehop.train.tasks.own_loss import LossFunction
from sagehop.train.tuning.clock import Clock
from sagehop.train.tuning.cost import Costs
from sagehop.train.tuning.folder import SearchFolder
from sagehop.train.tuning.link_cost import LinkCosts
from sagehop.train.tuning.record import Record, State
from sagehop.train.tuning.request import Request
from sagehop.train.tuning.search import Search
from sagehop.train.tuning.trial import Fitter

log = logging.getLogger(__name__)

# The time kept back to end a search, apart from the final scores.
CLOSING_SECONDS = 2.0  # for a checkpoint, the curves and the copy of the run
CLOSING_CHECKS = 3  # of the graph: `fit` is called to score the winner and to read it, and it places the graph too
EXIT_SHARE = 0.5  # of the time that a command's imports took, for its exit


def tune(
    graph: Graph,
    *,
    trials: int | None = None,
    conv: MakeConv | None = None,
    loss: LossFunction | None = None,
    **settings: object,
) -> Result:
    """Search depth, width, dropout, norm, fanouts and learning rate on the validation nodes, and return the best run.

    For links it searches the temperature, the negatives, the batch size, input dropout and the learned ids' width too,
    and no norm.

    The first trial is the graph's recipe. A search that was stopped goes on, one that has finished is not repeated,
    and a larger `time_budget` or `trials` continues it. SIGTERM, SIGINT and SIGUSR1 save it and raise
    `sagehop.runtime.stopping.Stopped`. A line for each trial goes to the `sagehop` logger at the INFO level,
    and a notebook shows it.

    Args:
        graph, conv, loss: As for `fit`.
        trials: The most trials. With the same `seed`, and time for all of them, they are the same each time.
        **settings: Those of `fit`, which stay fixed. `time_budget` is the seconds for the whole search, and `out`
            becomes the best run's folder. At least one of `time_budget` and `trials` is needed.
    """
    started = time.monotonic()
    arguments.check_fit(graph, None, None, None)
    request = Request.checked(Config.following(outline_of(graph), **settings), settings, trials)
    with notebook_progress(on_step=None, epochs=1):  # with no steps, it only prints the log
        return carry_out(request, Fitter(graph, conv, loss), started)


def carry_out(request: Request, fitter: Fitter, started: float, on_step: OnStep | None = None) -> Result:
    """`started` is when the budget began to run, by `time.monotonic`. `on_step` follows each trial's steps."""
    start = request.start
    devices.choose(start.device, fitter.graph.device)  # one that is not there is refused before the folder is made
    with stopping() as stopper, joined(False, start.device, start.threads, start.rank_timeout, stopper):
        before_checks = time.monotonic()
        job = fitter.job(start)
        request = request.for_task(job.config.task)
        new = _new_record(request, job, fitter.graph)
        closing_seconds = CLOSING_SECONDS + CLOSING_CHECKS * (time.monotonic() - before_checks)
        closing_seconds += EXIT_SHARE * (before_checks - started)

        folder = SearchFolder.find(start, new)
        folder.record_for(new)  # a folder that is refused gets no lock file either
        with locked(folder.path, "Another job is training"):
            record = folder.record_for(new)
            if _has_finished(request, record):
                log.info("This search has finished already. A larger --time-budget or --trials goes on with it.")
                folder.save(record)
            else:
                _announce(request, record, folder)
                Search(
                    request,
                    record,
                    folder,
                    fitter,
                    LinkCosts(job) if job.graph.links else Costs(job),
                    clock=Clock(request.seconds, record.seconds, started),
                    closing_seconds=closing_seconds,
                    stopper=stopper,
                    on_step=on_step,
                ).run()
        return fitter.fit(_best_config(request, record), folder.path)  # which only reads it, unless it is damaged


def _new_record(request: Request, job: Job, graph: Graph) -> Record:
    """`graph` is as it was given, with any links that the job holds out."""
    start: Json = {**job.config.identity(), "epochs": job.config.epochs}
    direction = -1 if metric_named(job.config.metric).lower_is_better else 1
    return Record(graph.digest(), start, list(request.fixed), job.own_code, direction)


def _has_finished(request: Request, record: Record) -> bool:
    ended = sum(trial.state != State.UNFINISHED for trial in record.trials)
    has_its_trials = request.trials is not None and ended >= request.trials
    return has_its_trials or 0 < request.seconds <= record.used_budget


def _announce(request: Request, record: Record, folder: SearchFolder) -> None:
    searched = ", ".join(name for name in request.searched if name not in request.fixed)
    log.info(f"Searching {searched} for the best validation {record.start['metric']}, in {folder.path}")
    if record.trials:
        log.info(f"Resuming after {record.in_a_line()}.")


def _best_config(request: Request, record: Record) -> Config:
    if record.best is not None:
        return replace(request.start, **record.trials[record.best.trial - 1].settings, epochs=record.best.epochs)
    failures = [trial.failure for trial in record.trials if trial.failure]
    if failures:
        raise InputError(f"No trial gave a model, and {len(failures)} failed. The first: {failures[0]}")
    raise InputError(
        f"The time budget of {request.seconds:g} s ended before the first epoch did, so there is no model yet. "
        f"{record.seconds:.0f} s are spent, as loading and compiling on first use count too. "
        "The same command with a larger --time-budget goes on from here."
    )
