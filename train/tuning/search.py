"""A search's trials, one after another, until its time or its count is used up."""

import logging
import math
from dataclasses import replace

from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.stopping import Stopper
from sagehop.train.config import Config
from sagehop.train.epochs import OnStep
from sagehop.train.runs.result import Result
from sagehop.train.tuning import wording
from sagehop.train.tuning.advisor import Advisor
from sagehop.train.tuning.base_space import BaseSpace
from sagehop.train.tuning.clock import Clock
from sagehop.train.tuning.cost import BaseCosts, Costs
from sagehop.train.tuning.folder import SearchFolder
from sagehop.train.tuning.link_space import LinkSpace
from sagehop.train.tuning.record import Best, Record, State, Trial
from sagehop.train.tuning.request import Request
from sagehop.train.tuning.space import Space
from sagehop.train.tuning.trial import Fitter, OutOfTime, Pruned, failure_in, saved_history

log = logging.getLogger(__name__)

# How much dearer than the recipe's a trial's epoch may be. Between the two, it is what takes a share of the budget.
LEAST_ALLOWANCE = 3
MOST_ALLOWANCE = 16
BUDGET_SHARE = 0.25
CHEAP_EPOCH = 2e10  # multiply-adds, or under a second of one core, which any search can afford

SCORING_MARGIN = 2  # over the estimate of the final scores' time
SAVING_SECONDS = 5.0  # the most of the time spent that a kill makes the record forget
FAILURES_IN_A_ROW = 10  # after which the fault lies in what all the trials share


class Search:
    """One attempt at it, in a folder that is locked.

    Args:
        closing_seconds: What it takes to end a search, apart from the final scores.
    """

    def __init__(
        self,
        request: Request,
        record: Record,
        folder: SearchFolder,
        fitter: Fitter,
        costs: BaseCosts,
        *,
        clock: Clock,
        closing_seconds: float,
        stopper: Stopper,
        on_step: OnStep | None,
    ) -> None:
        self._request = request
        self._record = record
        self._folder = folder
        self._fitter = fitter
        self._costs = costs
        self._clock = clock
        self._closing_seconds = closing_seconds
        self._stopper = stopper
        self._on_step = on_step

    def run(self) -> None:
        try:
            self._save()
            self._run_trials()
        except OutOfTime:
            self._score_unfinished()
            self._record.used_budget = self._request.seconds
        finally:
            self._save()

    def _run_trials(self) -> None:
        record = self._record
        while self._wants_a_trial():
            self._require_time(self._closing_seconds if record.best else 0)
            advisor = Advisor(record, self._request.start, self._space())
            trial = record.unfinished or self._new_trial(advisor)
            if trial is None:
                log.info("Every affordable setting has been tried.")
                return
            self._train(trial, advisor)
            self._save()
            log.info(wording.trial_line(trial, record))

    def _wants_a_trial(self) -> bool:
        ended = [trial for trial in self._record.trials if trial is not self._record.unfinished]
        failures = sum(trial.state == State.FAILED for trial in ended[-FAILURES_IN_A_ROW:])
        return len(ended) < (self._request.trials or math.inf) and failures < FAILURES_IN_A_ROW

    def _space(self) -> BaseSpace:
        """With a count of trials no clock shapes it, so that the search can be repeated."""
        request, trials = self._request, self._record.trials
        allowance: float = LEAST_ALLOWANCE
        if request.trials is None and trials and trials[0].state == State.COMPLETE:
            affordable = BUDGET_SHARE * request.seconds / trials[0].seconds
            allowance = min(max(affordable, LEAST_ALLOWANCE), MOST_ALLOWANCE)
        most_work = max(allowance * self._costs.epoch(request.start), CHEAP_EPOCH)
        if isinstance(self._costs, Costs):
            return Space(request.start, request.fixed, self._costs, most_work)
        return LinkSpace(request.start, request.fixed, self._costs, most_work)

    def _new_trial(self, advisor: Advisor) -> Trial | None:
        config = advisor.propose()
        if config is None:
            return None
        trial = Trial(len(self._record.trials) + 1, {name: config.identity()[name] for name in self._request.varied})
        self._record.trials.append(trial)
        self._save()
        return trial

    def _train(self, trial: Trial, advisor: Advisor) -> None:
        config = replace(self._request.start, **trial.settings)
        folder = self._folder.of_trial(trial.number)
        is_recipe = trial.number == 1
        history = saved_history(folder)
        origin = self._clock.spent - trial.seconds

        def judge() -> None:
            curve = _curve(history)
            trial.epochs = len(curve)
            if self._costs.yardstick(config) is None:  # else it would flatter the trial beside the complete ones
                trial.valid = self._record.best_of(curve)
            if advisor.is_hopeless(config, curve, history[0]["steps"]):
                raise Pruned

        def on_epoch(line: Json) -> None:
            history.append(line)
            judge()

        def on_step(done: int, total: int) -> None:
            trial.seconds = self._clock.spent - origin
            if self._clock.spent > self._record.seconds + SAVING_SECONDS:
                self._save()
            self._require_time(self._time_to_close(config, history))
            if self._on_step:
                self._on_step(done, total)

        try:
            if history:
                judge()  # a stop may have come between an epoch and its judgement
            if not is_recipe:
                self._fitter.require_memory(config)
            result = self._fitter.fit(config, folder, on_step, on_epoch)
        except Pruned:
            trial.state = State.PRUNED
        except Exception as error:
            failure = failure_in(error, is_recipe)
            if failure is None:
                raise
            with self._stopper.held():
                trial.state = State.FAILED
                trial.failure = failure
                trial.valid = None
        else:
            with self._stopper.held():
                trial.state = State.COMPLETE
                trial.curve = _curve(result.history)
                self._note_result(trial, config, result)
        finally:
            trial.seconds = self._clock.spent - origin

    def _score_unfinished(self) -> None:
        """A trial that the budget cut short wins if it is ahead. It stays unfinished, for a larger budget."""
        record, trial = self._record, self._record.unfinished
        if trial is None:
            return
        folder = self._folder.of_trial(trial.number)
        curve = _curve(saved_history(folder))
        if curve and self._may_be_ahead(trial, curve):
            config = replace(self._request.start, **trial.settings, epochs=len(curve))
            result = self._fitter.finish_early(config, folder)
            with self._stopper.held():
                self._note_result(trial, config, result)
        log.info(wording.trial_line(trial, record))

    def _may_be_ahead(self, trial: Trial, curve: list[float]) -> bool:
        record, best = self._record, self._record.best
        if best is None or record.beats(record.best_of(curve), best.best_of_curve):
            return True
        both = trial, record.trials[best.trial - 1]
        ours, theirs = (self._costs.yardstick(replace(self._request.start, **each.settings)) for each in both)
        return ours != theirs

    def _note_result(self, trial: Trial, config: Config, result: Result) -> None:
        record, best = self._record, self._record.best
        trial.valid = result.valid
        trial.epochs = len(result.history)
        if best is not None:
            completes_the_best = best.trial == trial.number and best.valid == result.valid
            if not (completes_the_best or record.beats(result.valid, best.valid)):
                return
        record.best = Best(trial.number, config.epochs, result.valid, record.best_of(_curve(result.history)))

    def _time_to_close(self, config: Config, history: list[Json]) -> float:
        """What the search needs if it ends within this trial. The very first epoch may take all the time there is."""
        if not history:
            return self._closing_seconds if self._record.best else 0
        validation_seconds = history[-1]["valid_seconds"]  # one may come before the clock is read again
        epoch_seconds = history[-1]["train_seconds"] + validation_seconds
        scoring_seconds = epoch_seconds * self._costs.scoring(config) / self._costs.epoch(config)
        return self._closing_seconds + validation_seconds + SCORING_MARGIN * scoring_seconds

    def _require_time(self, seconds: float) -> None:
        if self._clock.left <= seconds:
            raise OutOfTime

    def _save(self) -> None:
        with self._stopper.held():
            self._record.seconds = self._clock.spent
            self._folder.save(self._record)
        self._stopper.check()


def _curve(history: list[Json]) -> list[float]:
    return [line["valid"] for line in history]
