"""Whatever cuts into a capture, it ends, and the caller's stream is current again."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from sagehop.runtime.cuda.replay import replayed
from sagehop.runtime.stopping import Stopped
from sagehop.train import Config, fit
from tests.jobs import outcome

TINY = Config(fanouts=(3,), batch_size=16, lr=0.02, validation="sampled", epochs=2)


def signal_a_capture(gpu, capture, moment, number):
    """Raise the signal inside `torch.cuda.graph`'s own code, in that capture, counted from 0."""
    capture_end = torch.cuda.CUDAGraph.capture_end

    def send(*_, **__):
        finished_captures = len(gpu.replays)
        if finished_captures == capture:
            signal.raise_signal(number)

    def send_and_end(graph):
        send()
        capture_end(graph)

    if moment == "as it begins":
        gpu.after(torch.cuda.CUDAGraph, "capture_begin", send)
    else:
        gpu.monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_end", send_and_end)


def some_work(gpu):
    """A function that launches one kernel, and returns [-1]."""
    return torch.ones(1, device=gpu.device).neg


def assert_a_capture_fails_cleanly(gpu, work, error):
    stream = torch.cuda.current_stream(gpu.device)
    results = replayed(work, gpu.device)
    next(results)  # the first run is not captured

    with pytest.raises(error):
        next(results)

    assert not torch.cuda.is_current_stream_capturing()
    assert torch.cuda.current_stream(gpu.device) == stream


@pytest.mark.parametrize(
    ("capture", "moment", "steps_left"),
    [pytest.param(0, "as it ends", [3, 4, 5, 6], id="training"), pytest.param(1, "as it begins", [], id="validation")],
)
def test_a_signal_in_a_capture_saves_a_run_that_resumes_exactly(gpu, awkward, capture, moment, steps_left):
    gpu.hurry(4096)
    signal_a_capture(gpu, capture, moment, signal.SIGTERM)
    with pytest.raises(Stopped):
        fit(awkward, TINY, out="stopped")

    steps = []
    fit(awkward, TINY, out="stopped", on_step=lambda done, total: steps.append(done))
    fit(awkward, TINY, out="undisturbed")

    assert steps == steps_left
    assert outcome("stopped") == outcome("undisturbed")


@pytest.mark.parametrize("moment", ["as it begins", "as it ends"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR2], ids=["SIGINT", "SIGUSR2"])
def test_the_programs_own_handler_runs_once_after_the_capture(gpu, request, moment, number):
    was_capturing = []

    def handler(*_):
        was_capturing.append(torch.cuda.is_current_stream_capturing())
        raise TimeoutError

    earlier_handler = signal.signal(number, handler)
    request.addfinalizer(lambda: signal.signal(number, earlier_handler))
    signal_a_capture(gpu, 0, moment, number)

    assert_a_capture_fails_cleanly(gpu, some_work(gpu), TimeoutError)
    assert was_capturing == [False]
    assert signal.getsignal(number) is handler


def test_an_error_in_the_captured_work_ends_the_capture(gpu):
    work = some_work(gpu)

    def fail_under_capture():
        out = work()
        if torch.cuda.is_current_stream_capturing():
            raise torch.OutOfMemoryError
        return out

    assert_a_capture_fails_cleanly(gpu, fail_under_capture, torch.OutOfMemoryError)


def test_a_capture_that_cuda_rejects_as_it_ends_gives_the_stream_back(gpu):
    def reject(graph):
        raise RuntimeError("operation failed due to a previous error during capture")

    gpu.after(torch.cuda.CUDAGraph, "capture_end", reject)

    assert_a_capture_fails_cleanly(gpu, some_work(gpu), RuntimeError)


def test_a_thread_other_than_the_main_one_can_capture(gpu):
    results = replayed(some_work(gpu), gpu.device)

    with ThreadPoolExecutor(1) as thread:
        values = thread.submit(lambda: [next(results).item() for _ in range(3)]).result()

    assert values == [-1, -1, -1]
    assert gpu.replays == [2]
