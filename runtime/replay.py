"""Running the same work again and again as one CUDA graph."""

import gc
import warnings
from collections.abc import Callable, Generator

import torch
from torch import Tensor


def replayed(work: Callable[[], Tensor], device: torch.device) -> Generator[Tensor, None, None]:
    """Yields `work()` for ever: once run as it is, which compiles kernels and makes lazy state, then replayed.

    A replay repeats the launches with the same arguments. So `work` must take all that changes from
    tensors that are edited in place, must read no value on the host, and must have fixed shapes.
    """
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*capturable=True")  # an optimizer's, for running uncaptured this once
        out = work()
    torch.cuda.current_stream(device).wait_stream(stream)
    yield out.clone()

    gc.collect()  # an old graph or pinned table that died during the capture would spoil it
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        out = work()
    while True:
        graph.replay()
        yield out.clone()
