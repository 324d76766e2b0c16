"""Running the same work again and again as one CUDA graph."""

import gc
import warnings
from collections.abc import Callable, Generator

import torch
from torch import Tensor

from sagehop.runtime.process import signals


def replayed(work: Callable[[], Tensor], device: torch.device) -> Generator[Tensor, None, None]:
    """Yields `work()` for ever: once run as it is, which compiles kernels and makes lazy state, then replayed.

    A replay repeats the launches with the same arguments. So `work` must take all that changes from
    tensors that are edited in place, must read no value on the host, and must have fixed shapes.
    """
    stream = torch.cuda.Stream(device)
    yield _warm_up(work, stream, device).clone()

    graph = torch.cuda.CUDAGraph()
    try:
        out = _capture(work, graph, stream, device)
        while True:
            graph.replay()
            yield out.clone()
    finally:
        graph.reset()  # a traceback would keep it alive, and NCCL cannot shut down while a graph holds its kernels


def _warm_up(work: Callable[[], Tensor], stream: torch.cuda.Stream, device: torch.device) -> Tensor:
    """It may take long, so a signal may cut it short. Even then, what follows waits for the work that was queued."""
    callers_stream = torch.cuda.current_stream(device)
    stream.wait_stream(callers_stream)
    try:
        with torch.cuda.stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # an optimizer's, for running uncaptured this once
            return work()
    finally:
        callers_stream.wait_stream(stream)


def _capture(
    work: Callable[[], Tensor], graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream, device: torch.device
) -> Tensor:
    """However it ends, the capture is over and the caller's stream is current, so that a checkpoint can be saved.

    `torch.cuda.graph` alone ensures neither. A signal's handler can raise just after it has begun the capture or
    just before it ends it, and if beginning or ending fails, it leaves its stream current.
    """
    gc.collect()  # an old graph or pinned table that died during the capture would spoil it
    with (
        signals.deferred(),
        torch.cuda.device(device),
        torch.cuda.stream(stream),
        torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
    ):
        return work()
