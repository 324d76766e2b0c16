import os
import types
from pathlib import Path
from unittest import mock

import pytest
import torch
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.model.kernels import cpu
from sagehop.runtime.cuda import devices
from sagehop.train.health import doctor, self_test
from sagehop.train.health.trial import Trial

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


def run_doctor():
    return CliRunner().invoke(app, ["doctor"])


def test_a_healthy_machine_needs_no_fix():
    report = run_doctor()

    assert report.exit_code == 0
    assert "FIX" not in report.output
    assert torch.__version__ in report.output
    assert "kernels on cpu      ok" in report.output
    topics = {line.split()[0] for line in report.output.splitlines()}
    assert topics >= {"threads", "memory", "cache", "driver", "triton"}


def test_an_unwritable_cache_is_reported(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("SAGEHOP_CACHE", "file/cache")

    report = run_doctor()

    assert report.exit_code == 1
    assert "Set SAGEHOP_CACHE" in report.output


@no_gpu
@pytest.mark.parametrize(("build", "fix"), [(None, "Install a CUDA build"), ("13.0", "supports CUDA 13.0")])
def test_a_gpu_that_torch_cannot_use_is_reported(monkeypatch, build, fix):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 580.1, Some Card\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", build)

    report = run_doctor()

    assert report.exit_code == 1
    assert "580.1, Some Card" in report.output
    first_fix = report.output.split("FIX")[1]
    assert fix in first_fix


def test_a_wrong_kernel_is_reported(monkeypatch):
    linear = cpu.linear
    monkeypatch.setattr(cpu, "linear", lambda *args: linear(*args) + 1)

    report = run_doctor()

    assert report.exit_code == 1
    assert "wrong result" in report.output


def test_a_gpu_passes_and_then_fails_without_a_compiler(standin, monkeypatch):
    standin.hurry(4096)
    standin.forget_self_tests()
    standin.capability = (7, 5)
    differences = self_test.differences  # the GPU's own tests run the other kinds, which are slow here
    monkeypatch.setattr(
        self_test, "differences", lambda device, trial: differences(device, trial) if trial.kind == "plain" else []
    )

    gpu, *trials = doctor.examine_gpu(standin.device)

    assert gpu.fact == "stand-in, 80.00 GB, capability 7.5, no bf16"
    assert [trial.fact for trial in trials] == [
        "ok in fp32",
        "ok in fp32, from host memory",
        "ok in fp32, with types and time",
        "ok in fp32, for links",
    ]
    assert [trial.fix for trial in trials] == [None] * 4
    assert self_test.has_passed(standin.device, Trial())

    devices.require_triton.cache_clear()
    failing_launch = mock.Mock(side_effect=RuntimeError("the launcher cannot be built"))
    monkeypatch.setattr("sagehop.runtime.cuda.triton_hashing.as_tensor", failing_launch)
    monkeypatch.setenv("CC", "no-such-compiler")

    _, failed = doctor.examine_gpu(standin.device)

    assert "install gcc" in failed.fix
    assert not self_test.has_passed(standin.device, Trial())


@no_gpu
def test_every_gpu_is_examined(monkeypatch):
    gpu = types.SimpleNamespace(name="New", major=9, minor=0, total_memory=80 * 10**9)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(self_test, "examine", lambda device, trial: None)  # no failure

    findings = list(doctor.examine())

    assert doctor.Finding("kernels on cuda:0", "ok in bf16") in findings
    assert doctor.Finding("kernels on cuda:1", "ok in bf16") in findings
