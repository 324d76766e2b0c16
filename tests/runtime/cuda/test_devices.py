from pathlib import Path

import pytest
import torch

from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices


@pytest.mark.parametrize(
    ("name", "near", "expected"), [("auto", "cpu", "cuda:2"), ("cpu", "cpu", "cpu"), ("cuda", "cuda:1", "cuda:1")]
)
def test_the_gpu_is_the_datas_or_else_the_current_one(monkeypatch, name, near, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    assert devices.choose(name, torch.device(near)) == torch.device(expected)


def test_with_no_gpu_auto_is_the_cpu_and_cuda_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    cpu = torch.device("cpu")
    assert devices.choose("auto", cpu) == cpu
    with pytest.raises(InputError, match="cuda was asked for"):
        devices.choose("cuda", cpu)


def test_the_driver_is_named_by_its_module_and_its_library(monkeypatch):
    library = "/usr/lib/x86_64-linux-gnu/libcuda.so.580.65.06"
    mapped = [library, library, "/site-packages/nvidia/lib/libcudart.so.13", "[heap]"]
    Path("maps").write_text("".join(f"7f00-7f10 r--p 00000000 08:01 42      {path}\n" for path in mapped))
    monkeypatch.setattr(devices, "MAPS", Path("maps"))
    monkeypatch.setattr(devices, "KERNEL_MODULE", Path("version"))
    assert devices.driver() == library
    Path("version").write_text("NVRM version: 580.65.06\nGCC version: 12\n")
    assert devices.driver() == f"NVRM version: 580.65.06; {library}"
