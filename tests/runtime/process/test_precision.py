import pytest
import torch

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
def test_products_leave_torchs_newer_flags_as_they_were():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    with matmul_precision(tf32=False):
        assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
