import os
import types
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.model.kernels import cpu
from sagehop.runtime import cards
from sagehop.train import doctor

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
    card = types.SimpleNamespace(name="Old", major=7, minor=5, total_memory=16 * 10**9)
    try_kernels = doctor._try_kernels
    monkeypatch.setattr(doctor, "_try_kernels", lambda device: try_kernels(standin.device))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "get_device_properties", lambda index: card)
        code, text = run()
    assert code == 0 and "Old, 16.00 GB, capability 7.5, no bf16" in text and text.count(" ok") == 2

    cards.require_triton.cache_clear()
    monkeypatch.setattr("sagehop.runtime.gpu_hashing.derive", lambda *_: 1 / 0)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "install gcc" in try_kernels(standin.device).fix
