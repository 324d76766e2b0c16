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
MOMENTS = "as it begins", "as it ends"


def signal_a_capture(gpu, which, moment, number):
    """Raise the signal inside `torch.cuda.graph`'s own code, in the capture `which`, counted from 0."""
    end = torch.cuda.CUDAGraph.capture_end

    def send(*_, **__):
        if len(gpu.replays) == which:
            signal.raise_signal(number)

    def send_and_end(graph):
        send()
        end(graph)

    if moment == "as it begins":
        gpu.after(torch.cuda.CUDAGraph, "capture_begin", send)
    else:
        gpu.monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_end", send_and_end)


def assert_a_capture_fails_cleanly(gpu, work, error):
    stream, replays = torch.cuda.current_stream(gpu.device), replayed(work, gpu.device)
    next(replays)
    with pytest.raises(error):
        next(replays)
    assert not torch.cuda.is_current_stream_capturing()
    assert torch.cuda.current_stream(gpu.device) == stream


@pytest.mark.parametrize(("which", "moment"), [(0, MOMENTS[1]), (1, MOMENTS[0])], ids=["training", "validation"])
def test_a_signal_in_a_capture_saves_a_run_that_resumes_exactly(gpu, awkward, which, moment):
    gpu.hurry(4096)
    signal_a_capture(gpu, which, moment, signal.SIGTERM)
    with pytest.raises(Stopped):
        fit(awkward, TINY, out="stopped")
    steps = []
    fit(awkward, TINY, out="stopped", on_step=lambda done, _: steps.append(done))
    assert steps == [[3, 4, 5, 6], []][which]
    fit(awkward, TINY, out="undisturbed")
    assert outcome("stopped") == outcome("undisturbed")


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR2], ids=["SIGINT", "SIGUSR2"])
def test_the_programs_own_handler_runs_once_after_the_capture(gpu, request, moment, number):
    def handler(*_):
        capturing.append(torch.cuda.is_current_stream_capturing())
        raise TimeoutError

    capturing, before = [], signal.signal(number, handler)
    request.addfinalizer(lambda: signal.signal(number, before))
    signal_a_capture(gpu, 0, moment, number)
    assert_a_capture_fails_cleanly(gpu, torch.ones(3, device=gpu.device).neg, TimeoutError)
    assert capturing == [False] and signal.getsignal(number) is handler


def test_an_error_in_the_captured_work(gpu):
    def work():
        out = ones.neg()
        if torch.cuda.is_current_stream_capturing():
            raise torch.OutOfMemoryError
        return out

    ones = torch.ones(3, device=gpu.device)
    assert_a_capture_fails_cleanly(gpu, work, torch.OutOfMemoryError)


def test_a_capture_that_cuda_rejects_as_it_ends(gpu):
    def reject(graph):
        raise RuntimeError("operation failed due to a previous error during capture")

    gpu.after(torch.cuda.CUDAGraph, "capture_end", reject)
    assert_a_capture_fails_cleanly(gpu, torch.ones(3, device=gpu.device).neg, RuntimeError)


def test_a_thread_other_than_the_main_one_can_capture(gpu):
    replays = replayed(torch.ones(1, device=gpu.device).neg, gpu.device)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: [next(replays).item() for _ in range(3)]).result() == [-1] * 3
    assert gpu.replays == [2]
