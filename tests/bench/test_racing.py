import dataclasses
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from sagehop.bench import racing
from sagehop.bench.process import WorkerError
from sagehop.bench.workers import racer, with_sagehop
from sagehop.bench.workers.protocol import Answer, Job


def test_the_clock_counts_preparation_and_steps_but_not_the_time_between_legs(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(racer.time, "perf_counter", lambda: now[0])

    def spend(seconds):
        now[0] += seconds

    def prepare(job):
        spend(7)
        return map(spend, [0.25] * 4), lambda: {"weight": torch.ones(1)}

    seen = []
    for seconds in itertools.islice(racer.legs(Job(inputs="."), prepare), 5):
        seen.append(seconds)
        spend(100)

    assert seen == [None, 7.5, 7.75, 8, -1]


def run_race(judge, **settings):
    job = judge.entered(dataclasses.replace(judge.usual, **settings), Path.cwd(), as_peer=False)
    units = with_sagehop.race(job)
    next(units)
    return judge.race(lambda legs: Answer([next(units) for _ in range(legs)]), job)


def test_a_race_ends_at_the_goal_or_says_how_near_it_came(small, monkeypatch):
    monkeypatch.setattr(racer, "FIRST_LEG", 0)
    small.save("store")
    judge = racing.Judge("store", epochs=2)
    settings = {"fanouts": (5, -1), "batch_size": 128}

    assert run_race(judge, lr=0.01, epochs=30, **settings).values[0] > 0
    with pytest.raises(WorkerError, match=f"its best was .*, short of {judge.goal:.4f}"):
        run_race(judge, lr=1e-9, epochs=1, **settings)


def test_handing_weights_over_within_an_epoch_does_not_change_what_is_learned(small, monkeypatch):
    small.save("store")
    job = Job(store="store", inputs=".", fanouts=(3, 3), hidden=16, batch_size=128, epochs=1)
    job = dataclasses.replace(job, norm="batch", average_weights=True)
    monkeypatch.setattr(racer, "GROWTH", 0)

    def last_weights(first_leg):
        monkeypatch.setattr(racer, "FIRST_LEG", first_leg)
        times = list(itertools.takewhile(lambda seconds: seconds != -1, with_sagehop.race(job)))[1:]
        with np.load(racer.weights_file(job, len(times) - 1)) as arrays:
            return len(times), dict(arrays)

    many, interrupted = last_weights(0)
    one, whole = last_weights(math.inf)

    assert many > one == 1
    np.testing.assert_equal(interrupted, whole)


@pytest.mark.parametrize("first_good_leg", [0, 5, 7, 8, 21])
@pytest.mark.parametrize("is_amount", [False, True])
def test_the_time_is_that_of_the_first_leg_that_reaches_the_goal(awkward, monkeypatch, first_good_leg, is_amount):
    graph = dataclasses.replace(awkward, y=torch.randn(awkward.num_nodes).double()) if is_amount else awkward
    graph.save("store")
    sign = -1 if is_amount else 1
    judge = racing.Judge("store", epochs=1, goal=sign * first_good_leg)
    monkeypatch.setattr(racing, "weights_file", lambda job, leg: leg)
    monkeypatch.setattr(racing, "_score", lambda scorer, leg: sign * leg)
    clock = itertools.count(100)

    answer = judge.race(lambda legs: Answer([next(clock) for _ in range(legs)]), judge.usual)

    assert answer.values == [100 + first_good_leg]
