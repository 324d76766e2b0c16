import signal
import time
import types
from collections import Counter
from pathlib import Path

import pytest
import torch

from sagehop.bench import gpu_check
from sagehop.bench.process import WorkerError, run_side_by_side, worker
from sagehop.bench.workers.protocol import Job
from sagehop.bench.workers.with_torch import Sampler
from sagehop.runtime import InputError
from sagehop.train import Config
from sagehop.train.trainer import Trainer


def rehearse(only, seconds=900, tests=None):
    failures = gpu_check.check(Path("out"), tests, None, 0.001, seconds, only, {}, "cpu")
    return failures, next(Path("out").iterdir()).read_text()


def test_a_rehearsal_goes_on_after_a_failure():
    Path("test_planted.py").write_text("def test_planted():\n    assert 1 == 2\n")
    failures, report = rehearse("tests|fp32|cora", tests=Path())
    assert failures == 1 and "assert 1 == 2" in report and "Failed: Tests." in report
    assert "no GPU figure" in report and report.count("a generated graph of Cora's shape") == 2
    rows = [line.split(" | ") for line in report.split("## Summary")[1].splitlines() if "| Epoch, fp32" in line]
    *theirs, ours = (float(row[2]) for row in rows)
    assert len(theirs) >= 2 and float(rows[-1][3].strip("x |")) == pytest.approx(min(theirs) / ours, rel=0.05)


def test_the_test_processes_share_the_cores(monkeypatch):
    monkeypatch.setattr(gpu_check, "cpu_limit", lambda: 7)
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    for name in "ab":
        Path(f"test_{name}.py").write_text(
            "from os import environ\ndef test_share():\n"
            "    assert environ['OMP_NUM_THREADS'] == environ['MKL_NUM_THREADS'] == '3'"
        )
    failures, report = rehearse("tests", tests=Path())
    assert failures == 0 and report.count("1 passed") == 2


def test_what_there_is_no_time_for_is_named():
    failures, report = rehearse("machine|bf16, sagehop", seconds=0)
    assert failures == 2 == report.count("no time left")


def test_a_program_that_takes_too_long_says_how_far_it_got(request):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a shell's background job
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    Path("test_slow.py").write_text(
        "import time\ndef test_a():\n    assert 1 == 2\ndef test_b():\n    open('started', 'w')\n    time.sleep(999)\n"
    )
    with pytest.raises(WorkerError) as caught:
        run_side_by_side([["pytest", "test_slow.py"], ["this"]], 0, meanwhile=lambda: wait_for("started"))
    assert all(text in caught.value.output for text in ("assert 1 == 2", "Out of time", "$ this"))


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.05)


def test_a_worker_that_takes_too_long_is_stopped():
    with (
        pytest.raises(WorkerError, match="out of time"),
        worker(gpu_check.sys.executable, "torch", Job("epoch"), 0) as run,
    ):
        run(1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_with_no_gpu_it_is_refused():
    with pytest.raises(InputError, match="cuda was asked for"):
        gpu_check.check(Path("out"), None, None, 0.001, 60, "", {}, "cuda")


def test_the_baselines_sampler_does_the_whole_job(awkward):
    awkward.save("store")
    sampler = Sampler(Job("", "store", (4, 3)))
    for seeds in torch.randperm(60).split(6):
        nodes, sources, targets, sizes = sampler(seeds)
        assert len(nodes.unique()) == len(nodes) == sizes[0][2] and torch.equal(nodes[:6], seeds)
        for target, node in enumerate(nodes[: sizes[0][0]].tolist()):
            real = awkward.indices[awkward.indptr[node] : awkward.indptr[node + 1]].tolist()
            got = nodes[sources[targets == target]].tolist()
            assert Counter(got) <= Counter(real) and len(got) == min(len(real), 4 if target < 6 else 3)


def test_the_profile_lists_every_call_of_a_step(standin, awkward, monkeypatch):
    from sagehop.bench import gpu_profile

    def event(enable_timing):
        now = time.perf_counter()
        return types.SimpleNamespace(record=lambda: None, now=now, elapsed_time=lambda end: 1000 * (end.now - now))

    standin.hurry(4096)
    monkeypatch.setattr(torch.cuda, "Event", event)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(gpu_profile, "COPY_BYTES", 1000)
    monkeypatch.setattr(gpu_profile, "REPEATS", 1)
    text = gpu_profile.profile(Trainer(awkward, Config(fanouts=(3, 2), hidden=16, placement="host-features")))
    rows = [line.split(" | ") for line in text.split("\n\n")[1].splitlines()[2:]]
    assert [row[0][2:] for row in rows if "linear" not in row[0]] == [
        *("sample", "relabel", "sample", "relabel", "take"),
        *("aggregate", "aggregate", "transpose", "aggregate_backward"),
    ]
    assert [row[0] for row in rows if "of the link" in row[4]] == ["| take"]
