from pathlib import Path

import pytest
import torch

from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.process.precision import matmul_precision

NEWER_FLAGS = hasattr(torch.backends.cuda.matmul, "fp32_precision")


@pytest.fixture(autouse=True)
def _restored():
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("users", ["highest", "high", "medium"])
@pytest.mark.parametrize("tf32", [False, True])
def test_products_leave_the_programs_precision_as_it_was(users, tf32):
    torch.set_float32_matmul_precision(users)
    with matmul_precision(tf32=tf32):
        assert torch.get_float32_matmul_precision() == ("high" if tf32 else "highest")
    assert torch.get_float32_matmul_precision() == users


@pytest.mark.skipif(not NEWER_FLAGS, reason="needs torch 2.9")
def test_products_and_the_newer_flags():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    with matmul_precision(tf32=False):
        assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


@pytest.mark.parametrize(
    ("name", "present", "expected"), [("auto", 0, "cpu"), ("auto", 1, "cuda:2"), ("cpu", 1, "cpu")]
)
def test_the_choice_of_device(monkeypatch, name, present, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(present))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    assert str(devices.choose(name, torch.device("cpu"))) == expected
    if present:
        assert devices.choose("cuda", torch.device("cuda:1")).index == 1
    else:
        with pytest.raises(InputError, match="cuda was asked for"):
            devices.choose("cuda", torch.device("cpu"))


def test_the_driver_is_named_by_its_module_and_its_library(monkeypatch):
    library = "/usr/lib/x86_64-linux-gnu/libcuda.so.580.65.06"
    mapped = [library, library, "/site-packages/nvidia/lib/libcudart.so.13", "[heap]"]
    Path("maps").write_text("".join(f"7f00-7f10 r--p 00000000 08:01 42      {path}\n" for path in mapped))
    monkeypatch.setattr(devices, "MAPS", Path("maps"))
    monkeypatch.setattr(devices, "KERNEL_MODULE", Path("version"))
    assert devices.driver() == library
    Path("version").write_text("NVRM version: 580.65.06\nGCC version: 12\n")
    assert devices.driver() == f"NVRM version: 580.65.06; {library}"
