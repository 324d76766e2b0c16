import itertools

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


def test_a_race_ends_at_the_goal_or_says_how_near_it_came(small, monkeypatch):
    monkeypatch.setattr(racer, "FIRST_LEG", 0)
    small.save("store")
    judge = racing.Judge("store", epochs=2)

    def race(**settings):
        job = Job(store="store", inputs=".", fanouts=(5, -1), hidden=32, batch_size=128, **settings)
        units = with_sagehop.race(job)
        next(units)
        return judge.race(lambda legs: Answer([next(units) for _ in range(legs)]), job)

    assert race(lr=0.02, epochs=30).values[0] > 0
    with pytest.raises(WorkerError, match=f"its best in 1 epochs was .*, short of {judge.goal:.2%}"):
        race(lr=1e-9, epochs=1)
