"""The precision of torch's matrix products."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def matmul_precision(*, tf32: bool) -> Iterator[None]:
    """Have torch's products use TF32 or full fp32, and add up bf16 in fp32, whatever the program has set."""
    flags = torch.backends.cuda.matmul
    wanted = "high" if tf32 else "highest"
    with ExitStack() as undo:
        if flags.allow_bf16_reduced_precision_reduction:
            flags.allow_bf16_reduced_precision_reduction = False
            undo.callback(setattr, flags, "allow_bf16_reduced_precision_reduction", True)
        try:
            before = torch.get_float32_matmul_precision()
        except RuntimeError:  # only the newer flags of each backend were set, and the call below sets them all
            before = None
        if before != wanted:
            for backend in (flags, getattr(torch.backends.mkldnn, "matmul", None)):
                precision = getattr(backend, "fp32_precision", None)  # since torch 2.9
                if precision:
                    undo.callback(setattr, backend, "fp32_precision", precision)
            undo.callback(torch.set_float32_matmul_precision, before or "highest")
            torch.set_float32_matmul_precision(wanted)
        yield
