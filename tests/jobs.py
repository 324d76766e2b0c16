"""Running a function as the ranks of one job, and comparing the runs that come of it."""

import json
import multiprocessing
import os
import socket
import traceback
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import safetensors.torch
import torch
from torch.distributed import distributed_c10d

from sagehop.train import Config
from sagehop.train.job import prepare
from sagehop.train.runs.checkpoints import Checkpoints
from sagehop.train.trainer import Trainer

QUICK = Config(fanouts=(3, 3), hidden=8, epochs=4, batch_size=12, lr=0.02, norm="batch", device="cpu", out="run")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}

_context = multiprocessing.get_context("forkserver")  # real processes, which need not each import torch
_context.set_forkserver_preload(
    ["sagehop.train.fitting", "sagehop.train.predicting", "torch.utils.tensorboard", "pytest"]
)


def trainer_for(graph, config, ranks=None, **own_code):
    return Trainer(prepare(graph, config, **own_code), ranks)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def as_ranks(size, function, *args, variables=None, patience=200):
    """What `function(rank, *args)` returned or raised in each process, or None where one died or was late."""
    shared = {**os.environ, **LOOPBACK, "MASTER_PORT": free_port(), "OMP_NUM_THREADS": "1"}
    processes = []
    readers = []
    torch.save((function, args), "job.pt")
    for rank in range(size):
        own = variables(rank) if variables else {"RANK": str(rank), "WORLD_SIZE": str(size)}
        reader, writer = _context.Pipe(duplex=False)
        process = _context.Process(target=_run, args=(rank, os.getcwd(), shared | own, writer))
        process.start()
        writer.close()
        processes.append(process)
        readers.append(reader)
    try:
        return [_answer(reader, patience) for reader in readers]
    finally:
        for process in processes:
            process.kill()


def _run(rank, folder, environment, writer):
    os.chdir(folder)
    os.environ.update(environment)
    function, args = torch.load("job.pt", weights_only=False)
    # Every job of the tests shows that ranks exchange no pickles: each of torch's object collectives calls these.
    refusal = mock.Mock(side_effect=AssertionError("a pickle would have passed between ranks"))
    mock.patch.multiple(distributed_c10d, _object_to_tensor=refusal, _tensor_to_object=refusal).start()
    try:
        writer.send(function(rank, *args))
    except BaseException as error:
        traceback.print_exc()
        writer.send(f"{type(error).__name__}: {getattr(error, 'reason', error)}")


def _answer(reader, patience):
    try:
        return reader.recv() if reader.poll(patience) else None
    except EOFError:
        return None


class Outcome(NamedTuple):
    """All of a run that does not depend on time."""

    history: list
    result: list
    tensors: dict  # of the last checkpoint and the saved model, as lists


def outcome(folder):
    lines = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    result = json.loads(Path(folder, "result.json").read_text())
    _, state = Checkpoints(Path(folder, "checkpoints")).latest()
    groups = {**state, "saved": safetensors.torch.load_file(Path(folder, "model.safetensors"))}
    return Outcome(
        history=[[line[key] for key in ("epoch", "loss", "steps", "valid")] for line in lines],
        result=[result[key] for key in ("best_epoch", "valid", "test", "epochs")],
        tensors={(group, name): tensor.tolist() for group, named in groups.items() for name, tensor in named.items()},
    )


def assert_same_within_rounding(folder, other, slack=1):
    ours = outcome(folder)
    theirs = outcome(other)
    torch.testing.assert_close(ours.history, theirs.history, atol=0, rtol=1e-4 * slack)
    torch.testing.assert_close(ours.result, theirs.result, atol=0, rtol=1e-4 * slack)
    torch.testing.assert_close(ours.tensors, theirs.tensors, atol=2e-4 * slack, rtol=1e-3 * slack)
