import os
import types
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.model.kernels import cpu
from sagehop.runtime.cuda import devices
from sagehop.train.health import doctor, self_test
from sagehop.train.health.trial import Trial

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


def run():
    result = CliRunner().invoke(app, ["doctor"])
    return result.exit_code, result.output


def test_a_healthy_machine():
    code, text = run()
    assert code == 0 and "FIX" not in text and torch.__version__ in text
    assert {"threads", "memory", "cache", "driver", "triton"} <= {line.split()[0] for line in text.splitlines()}
    assert "kernels on cpu      ok" in text


def test_an_unwritable_cache(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("SAGEHOP_CACHE", "file/cache")
    code, text = run()
    assert code == 1 and "Set SAGEHOP_CACHE" in text


@no_gpu
@pytest.mark.parametrize(("build", "fix"), [(None, "Install a CUDA build"), ("13.0", "supports CUDA 13.0")])
def test_a_card_that_torch_cannot_use(monkeypatch, build, fix):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 580.1, Some Card\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", build)
    code, text = run()
    assert code == 1 and "580.1, Some Card" in text and fix in text.split("FIX")[1]


def test_a_wrong_kernel(monkeypatch):
    linear = cpu.linear
    monkeypatch.setattr(cpu, "linear", lambda *args: linear(*args) + 1)
    code, text = run()
    assert code == 1 and "wrong result" in text


def test_a_card_with_and_without_a_compiler(standin, monkeypatch):
    standin.hurry(4096)
    standin.forget_self_tests()
    standin.capability = 7, 5
    card, *trials = doctor.examine_gpu(standin.device)
    assert card.fact == "stand-in, 80.00 GB, capability 7.5, no bf16"
    assert [finding[1:] for finding in trials] == [("ok in fp32", None), ("ok in fp32, from host memory", None)]
    assert self_test.has_passed(standin.device, Trial())

    devices.require_triton.cache_clear()
    monkeypatch.setattr("sagehop.runtime.cuda.triton_hashing.derive", lambda *_: 1 / 0)
    monkeypatch.setenv("CC", "no-such-compiler")
    _, failed = doctor.examine_gpu(standin.device)
    assert "install gcc" in failed.fix and not self_test.has_passed(standin.device, Trial())


@no_gpu
def test_every_card_is_examined(monkeypatch):
    monkeypatch.setattr(doctor, "_try", lambda device, trial: doctor.Finding(f"on {device}", trial.precision))
    card = types.SimpleNamespace(name="New", major=9, minor=0, total_memory=80 * 10**9)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    assert {("on cuda:0", "bf16", None), ("on cuda:1", "bf16", None)} <= set(doctor.examine())
