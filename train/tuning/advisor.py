"""Optuna's part: which settings to try next, and whether to give up on a trial."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import optuna
from optuna.pruners import PercentilePruner
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from sagehop.train.config import Config
from sagehop.train.tuning.base_space import BaseSpace
from sagehop.train.tuning.quiet import only_warnings
from sagehop.train.tuning.record import Record, Trial

TRIALS_BEFORE_MODELLING = 5  # the recipe, the openings and random ones; Optuna's ten would be all of a short search
GUIDED_DRAWS = 20  # that may be unaffordable or tried already, before the draws become random
RANDOM_DRAWS = 500

# A trial goes on while it does as well as the best quarter of the complete ones did in two thirds of its epochs.
KEPT_PERCENT = 25
HEAD_START = 2 / 3
# Deep models start slowly, so none is judged before it has had this many steps for each layer, or half its epochs.
GRACE_STEPS_A_LAYER = 15
GRACE_EPOCHS = 3


class Advisor:
    """For one trial. Its advice is a function of the seed and of the trials that have ended, so a resume repeats it.

    The study always maximises: a score is multiplied by the record's direction.
    """

    def __init__(self, record: Record, start: Config, space: BaseSpace) -> None:
        self._record = record
        self._start = start
        self._space = space
        ended = [trial for trial in record.trials if trial is not record.unfinished]
        self._tried = [replace(start, **trial.settings) for trial in ended]
        self._longest_curve = max((len(trial.curve) for trial in ended), default=0)
        self._seed = int(np.random.SeedSequence([start.seed, len(ended)]).generate_state(1)[0])
        self._ended = list(map(self._as_optunas, ended, self._tried))
        self._study = _study_of(self._ended)

    def propose(self) -> Config | None:
        """None once all that is affordable has been tried."""
        candidates = itertools.chain([self._start], self._space.openings(), self._draws())
        return next((config for config in candidates if config not in self._tried), None)

    def is_hopeless(self, config: Config, curve: list[float], steps_an_epoch: int) -> bool:
        """`curve` has the validation score of each epoch so far."""
        epochs = len(curve)
        grace = min(GRACE_STEPS_A_LAYER * len(config.fanouts) / steps_an_epoch, config.epochs / 2)
        if not max(grace, GRACE_EPOCHS) <= epochs < config.epochs:
            return False
        best = self._record.direction * self._record.best_of(curve)
        their_epoch = min(math.floor(HEAD_START * epochs), self._longest_curve)
        so_far = create_trial(state=TrialState.RUNNING, intermediate_values={their_epoch: best})
        yardstick = self._space.costs.yardstick
        alike = [
            trial
            for trial, tried in zip(self._ended, self._tried, strict=True)
            if trial.intermediate_values and yardstick(tried) == yardstick(config)
        ]
        study = _study_of(alike)
        return bool(study.pruner.prune(study, so_far))

    def _draws(self) -> Iterator[Config]:
        guided = TPESampler(n_startup_trials=TRIALS_BEFORE_MODELLING, multivariate=True, seed=self._seed)
        for sampler, draws in ((guided, GUIDED_DRAWS), (RandomSampler(self._seed), RANDOM_DRAWS)):
            self._study.sampler = sampler
            for _ in range(draws):
                drawn = self._study.ask(self._space.distributions)
                config = self._space.config_at(drawn.params)
                self._study.tell(drawn, state=TrialState.FAIL)  # which the sampler and the pruner pass over
                if self._space.is_affordable(config):
                    yield config

    def _as_optunas(self, trial: Trial, config: Config) -> FrozenTrial:
        """A pruned trial counts with its best score, and one with no score as the worst. Neither has a curve.

        A complete one's curve is its best score up to each epoch, which stays as it is after an early stop.
        """
        direction = self._record.direction
        best_so_far = list(itertools.accumulate((direction * score for score in trial.curve), max))
        best_so_far += best_so_far[-1:] * (self._longest_curve - len(best_so_far))
        return create_trial(
            params=self._space.point_near(config),
            distributions=self._space.distributions,
            value=-math.inf if trial.valid is None else direction * trial.valid,
            intermediate_values=dict(enumerate(best_so_far, start=1)),
        )


def _study_of(trials: list[FrozenTrial]) -> optuna.Study:
    with only_warnings("optuna"):
        study = optuna.create_study(direction="maximize", pruner=PercentilePruner(KEPT_PERCENT, n_startup_trials=1))
    study.add_trials(trials)
    return study
