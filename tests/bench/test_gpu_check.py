import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from sagehop.bench import gpu_check
from sagehop.bench.workers.protocol import Job
from sagehop.bench.workers.with_torch import Sampler
from sagehop.runtime import InputError
from sagehop.train import Config
from tests.jobs import trainer_for


class Rehearsal(NamedTuple):
    failures: int
    report: str


def rehearse(only, seconds=900, tests=None, device="cpu"):
    failures = gpu_check.check(
        Path("out"), tests=tests, data_root=None, scale=0.001, seconds=seconds, only=only, peers={}, device=device
    )
    (report,) = Path("out").iterdir()
    return Rehearsal(failures, report.read_text())


def table_rows(text):
    """The cells of the first Markdown table in `text`, without its heading."""
    table = next(paragraph for paragraph in text.split("\n\n") if paragraph.startswith("|"))
    _heading, _rule, *lines = table.splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


@pytest.mark.slow
def test_a_rehearsal_goes_on_after_a_failure():
    Path("test_planted.py").write_text("def test_planted():\n    assert 1 == 2\n")

    failures, report = rehearse("tests|fp32|cora", tests=Path())

    assert failures == 1
    assert "assert 1 == 2" in report
    assert "Failed: Tests." in report
    assert "no GPU figure" in report
    assert report.count("a generated graph of Cora's shape") == 2

    summary = table_rows(report.split("## Summary")[1])
    *baselines, ours = [cells for work, *cells in summary if work == "Epoch, fp32"]
    _, our_seconds, our_ratio = ours
    best_seconds = min(float(seconds) for _, seconds, _ in baselines)
    assert len(baselines) >= 2
    assert float(our_ratio.removesuffix("x")) == pytest.approx(best_seconds / float(our_seconds), rel=0.05)


def test_the_test_processes_share_the_cores(monkeypatch):
    monkeypatch.setattr(gpu_check, "cpu_limit", lambda: 7)
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    for name in ("test_a.py", "test_b.py"):
        Path(name).write_text(
            "from os import environ\n"
            "def test_share():\n"
            "    assert environ['OMP_NUM_THREADS'] == environ['MKL_NUM_THREADS'] == '3'\n"
        )

    failures, report = rehearse("tests", tests=Path())

    assert failures == 0
    assert report.count("1 passed") == 2


def test_what_there_is_no_time_for_is_named():
    failures, report = rehearse("machine|bf16, sagehop", seconds=0)

    assert failures == 2
    assert report.count("no time left") == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_with_no_gpu_it_is_refused():
    with pytest.raises(InputError, match="cuda was asked for"):
        rehearse("", device="cuda")


def test_the_baselines_sampler_draws_the_whole_fanout_from_real_edges(awkward):
    awkward.save("store")
    sampler = Sampler(Job(store="store", fanouts=(4, 3)))

    for seeds in torch.randperm(60).split(6):
        sample = sampler(seeds)

        outermost = sample.layers[0]
        assert len(sample.nodes.unique()) == len(sample.nodes) == outermost.sources
        assert torch.equal(sample.nodes[: len(seeds)], seeds)
        for target, node in enumerate(sample.nodes[: outermost.targets].tolist()):
            neighbours = awkward.indices[awkward.indptr[node] : awkward.indptr[node + 1]].tolist()
            drawn = sample.nodes[sample.sources[sample.targets == target]].tolist()
            fanout = 4 if target < len(seeds) else 3
            assert Counter(drawn) <= Counter(neighbours)
            assert len(drawn) == min(len(neighbours), fanout)


class HostEvent:
    """Plays `torch.cuda.Event` by the host's clock."""

    def __init__(self, enable_timing):
        self.seconds = time.perf_counter()

    def record(self):
        pass

    def elapsed_time(self, end):
        return 1000 * (end.seconds - self.seconds)


def test_the_profile_lists_every_call_of_a_step(standin, awkward, monkeypatch):
    from sagehop.bench import gpu_profile

    standin.hurry(4096)
    monkeypatch.setattr(torch.cuda, "Event", HostEvent)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(gpu_profile, "COPY_BYTES", 1000)
    monkeypatch.setattr(gpu_profile, "REPEATS", 1)

    text = gpu_profile.profile(trainer_for(awkward, Config(fanouts=(3, 2), hidden=16, placement="host-features")))

    shares = [(kernel, share) for kernel, *_, share in table_rows(text)]
    sampling = ["sample", "relabel", "sample", "relabel", "take"]
    aggregation = ["aggregate", "aggregate", "transpose", "aggregate_backward"]
    assert [kernel for kernel, _ in shares if "linear" not in kernel] == sampling + aggregation
    assert [kernel for kernel, share in shares if "of the link" in share] == ["take"]
