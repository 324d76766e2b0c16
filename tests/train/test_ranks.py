"""Jobs of several real processes, against one process.

A function whose first argument is `rank` runs in each of them. It returns lists and NumPy's arrays, not tensors,
whose memory would go with the process.
"""

import dataclasses
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import load_dataset
from sagehop.model.kernels import Activation
from sagehop.model.layers.layer import Finished, Product
from sagehop.model.norms.names import new_norm
from sagehop.model.norms.norm import norm_for
from sagehop.runtime.distributed import rendezvous
from sagehop.runtime.stopping import Stopped
from sagehop.train import Config, fit, predict
from sagehop.train.runs import history
from sagehop.train.trainer import Trainer
from tests.jobs import LOOPBACK, QUICK, as_ranks, assert_same_within_rounding, free_port, outcome
from tests.train.watching import TRY_AGAIN, losses, saved_position

PLAIN = dataclasses.replace(QUICK, norm="none", batch_size=16)  # of 33 seeds, the last is one rank's alone
VARIED = {
    "plain": {},
    "layer": {"validation": "sampled", "batch_size": 5, "norm": "layer", "residual": True, "input_dropout": 0.2},
    "averaged": {"average_weights": True, "degree": True, "epochs": 2},
    "pool": {"aggr": "pool", "batch_size": 2, "epochs": 1},
    "lstm": {"aggr": "lstm", "epochs": 2, "validation": "sampled", "batch_size": 11},
}
SOME_NODES = [7, 0, 59, 7]


def joined():
    return rendezvous.joined(True, "cpu", 0, 60)


# Training and predicting.


def train_and_predict(rank, graph, jobs):
    results = {name: fit(graph, PLAIN, **VARIED[name], out=name) for name in jobs}
    table = predict("plain", graph, nodes=SOME_NODES, embeddings=True, distributed=True)
    predict("plain", graph, f"rank{rank}.parquet", distributed=True)
    in_bf16 = fit(graph, PLAIN, precision="bf16", out="bf16")
    return {
        "scores": {name: result.test for name, result in results.items()},
        "some nodes": table.to_pydict(),
        "losses in bf16": losses(in_bf16),
    }


@pytest.mark.parametrize(("size", "jobs"), [(2, ["plain"]), (3, list(VARIED))], ids=["2", "3"])
def test_any_number_of_ranks_gives_one_ranks_run(awkward, size, jobs):
    alone = {name: fit(awkward, PLAIN, **VARIED[name], out=f"{name}-alone") for name in jobs}

    first, *others = as_ranks(size, train_and_predict, awkward, jobs)

    assert others == [first] * (size - 1)
    assert json.loads(Path("plain/result.json").read_text())["hardware"]["ranks"] == size
    for name, result in alone.items():
        assert first["scores"][name] == result.test
        assert_same_within_rounding(name, result.folder)
    assert_close(first["losses in bf16"], losses(alone["plain"]), atol=0, rtol=0.03)

    some_nodes = predict("plain", awkward, nodes=SOME_NODES, embeddings=True)
    every_node = predict("plain", awkward)
    assert_same_columns(first["some nodes"], some_nodes.to_pydict())
    assert_same_columns(pq.read_table("rank0.parquet").to_pydict(), every_node.to_pydict())
    assert not Path("rank1.parquet").exists()


def assert_same_columns(ours, theirs):
    assert ours.pop("split") == theirs.pop("split")
    assert_close(ours, theirs, atol=1e-5, rtol=0)


def choose_thresholds(rank, graph, out):
    result = fit(graph, PLAIN, threshold="macro-f1", metric="f1", out=out)
    table = predict(result, graph, threshold="recall=0.5", distributed=True)
    return result.test, table["prediction"].to_pylist()


def test_ranks_choose_the_thresholds_of_one_process(awkward):
    graph = dataclasses.replace(awkward, y=(awkward.x[:, 0] > 0).long())

    assert as_ranks(2, choose_thresholds, graph, "run") == [choose_thresholds(0, graph, "alone")] * 2


# Batch norm. The second of the three ranks has no rows.


def arrays(**tensors):
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def rows_of_all(answers, name):
    return torch.from_numpy(np.concatenate([answer[name] for answer in answers]))


def normalise_with_padding(rank, x, out_grad):
    rows = [slice(0, 7), slice(7, 7), slice(7, 9)][rank]
    count = len(x[rows])
    padded = torch.cat([x[rows], torch.full((2, 4), 1e3)]).requires_grad_()
    nodes = torch.tensor([*range(count), -1, -1])
    norm = new_norm("batch", 4).double()
    with joined() as ranks:
        out = norm_for(norm, ranks).activated(Finished(padded), Activation(nodes=nodes))[:count]
        (out * out_grad[rows]).sum().backward()
        return arrays(
            out=out,
            x_grad=padded.grad[:count],
            padding_grad=padded.grad[count:],
            weight_grad=ranks.add_up(norm.module.weight.grad),
            running_var=norm.module.running_var,
        )


def test_batch_norm_is_torchs_over_the_real_rows_of_every_rank():
    x = torch.randn(9, 4, dtype=torch.float64)
    out_grad = torch.randn_like(x)

    answers = as_ranks(3, normalise_with_padding, x, out_grad)

    oracle = torch.nn.BatchNorm1d(4).double()
    out = oracle(x.requires_grad_()).relu()
    out.backward(out_grad)
    assert_close(rows_of_all(answers, "out"), out)
    assert_close(rows_of_all(answers, "x_grad"), x.grad)
    assert not rows_of_all(answers, "padding_grad").any()
    for answer in answers:
        assert_close(torch.from_numpy(answer["weight_grad"]), oracle.weight.grad)
        assert_close(torch.from_numpy(answer["running_var"]), oracle.running_var)


def normalise_a_product(rank, x, weight, out_grad, rank_that_cannot_fold):
    """The norm is not folded into the weight if the input needs a gradient."""
    rows = [slice(0, 150), slice(150, 150), slice(150, 200)][rank]
    own_x = x[rows].clone().requires_grad_(rank == rank_that_cannot_fold)
    weight.requires_grad_()
    norm = new_norm("batch", 4)
    with joined() as ranks:
        out = norm_for(norm, ranks).activated(Product(own_x, weight, None), Activation())
        (out * out_grad[rows]).sum().backward()
        weight_grad = ranks.add_up(weight.grad.contiguous())
    answer = arrays(out=out, weight_grad=weight_grad, running_var=norm.module.running_var)
    return answer | {"last function": out.grad_fn.name()}


@pytest.mark.parametrize(
    ("rank_that_cannot_fold", "last_function"), [(None, "_LinearBackward"), (2, "_NormaliseBackward")]
)
def test_every_rank_folds_a_batch_norm_or_none_does(rank_that_cannot_fold, last_function):
    x = torch.randn(200, 5)
    weight = torch.randn(4, 5)
    out_grad = torch.randn(200, 4)

    answers = as_ranks(3, normalise_a_product, x, weight, out_grad, rank_that_cannot_fold)

    oracle = torch.nn.BatchNorm1d(4)
    out = oracle(x @ weight.requires_grad_().T).relu()
    out.backward(out_grad)
    assert_close(rows_of_all(answers, "out"), out, atol=1e-4, rtol=0)
    for answer in answers:
        assert answer["last function"] == last_function
        assert_close(torch.from_numpy(answer["weight_grad"]), weight.grad, atol=1e-4, rtol=0)
        assert_close(torch.from_numpy(answer["running_var"]), oracle.running_var, atol=1e-4, rtol=0)


# Signals, and ranks that are lost.


class Blow(NamedTuple):
    """A signal to one rank, after the step of this number or at the start of "validation"."""

    rank: int
    moment: int | str
    number: signal.Signals


class Stop(NamedTuple):
    code: int
    reason: str
    last_step: int


def train(rank, graph, config, blow=None):
    """How the rank was stopped, or else "finished"."""
    steps = []
    validate = Trainer.validate

    def reach(moment):
        if blow is not None and blow.rank == rank and blow.moment == moment:
            signal.raise_signal(blow.number)

    def on_step(done, most):
        steps.append(done)
        reach(done)

    def validating(trainer):
        reach("validation")
        return validate(trainer)

    try:
        with mock.patch.object(Trainer, "validate", validating):
            fit(graph, config, on_step=on_step)
    except Stopped as stop:
        return Stop(stop.code, stop.reason, steps[-1])
    return "finished"


def test_a_signal_to_one_stops_all_at_one_step_and_another_number_resumes(awkward):
    stops = as_ranks(4, train, awkward, PLAIN, Blow(rank=3, moment=2, number=signal.SIGTERM))
    assert stops == [Stop(TRY_AGAIN, "SIGTERM", last_step=2)] * 4
    assert saved_position() == (0, 2)

    stops = as_ranks(3, train, awkward, PLAIN, Blow(rank=1, moment="validation", number=signal.SIGUSR1))
    assert stops == [Stop(TRY_AGAIN, "SIGUSR1", last_step=3)] * 3
    assert saved_position() == (0, 3)

    stops = as_ranks(2, train, awkward, PLAIN, Blow(rank=0, moment=7, number=signal.SIGTERM))
    assert stops == [Stop(TRY_AGAIN, "SIGTERM", last_step=7)] * 2
    assert saved_position() == (2, 1)

    fit(awkward, PLAIN)
    fit(awkward, PLAIN, out="alone")
    assert_same_within_rounding("run", "alone")


def train_until_the_second_freezes(rank, graph, config):
    """When the first rank has given up, it kills the second, for which the test would else have to wait."""
    Path(f"pid{rank}").write_text(str(os.getpid()))
    try:
        return train(rank, graph, config, Blow(rank=1, moment=6, number=signal.SIGSTOP))
    finally:
        os.kill(int(Path("pid1").read_text()), signal.SIGKILL)


def test_the_others_exit_when_one_dies_or_freezes_and_the_resume_is_exact(awkward):
    config = dataclasses.replace(QUICK, batch_size=16, checkpoint_seconds=0)
    as_ranks(2, train, awkward, dataclasses.replace(config, out="undisturbed"))

    survivor, dead = as_ranks(2, train, awkward, config, Blow(rank=1, moment=4, number=signal.SIGKILL))
    assert survivor.startswith("RankLostError")
    assert dead is None
    assert saved_position() == (1, 1)

    survivor, _ = as_ranks(2, train_until_the_second_freezes, awkward, dataclasses.replace(config, rank_timeout=6))
    assert survivor.startswith("RankLostError")
    assert "Timed out" in survivor

    assert as_ranks(2, train, awkward, config) == ["finished"] * 2
    assert outcome("run") == outcome("undisturbed")


# Errors, messages and resources.


def try_several_jobs(rank, graph):
    """For each, the name of its folder or else its error."""

    def attempt(**settings):
        try:
            return fit(graph, PLAIN, **settings).folder.name
        except ValueError as error:
            return str(error)

    answers = {
        "other seeds": attempt(seed=rank),
        "taken folder": attempt(out="taken"),
        "not distributed": attempt(out=f"own{rank}", distributed=False),
    }
    with mock.patch.object(Path, "write_bytes", side_effect=OSError(28, "No space left on device")):
        answers["full disk"] = attempt(checkpoint_seconds=0)
    answers["sound"] = attempt()
    answers["finished"] = attempt()
    return answers


def under_slurm(rank):
    job = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0"}
    return job | {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank)}


def test_one_ranks_error_is_every_ranks(awkward):
    Path("taken").mkdir()
    Path("taken/notes").touch()

    answers = as_ranks(2, try_several_jobs, awkward, variables=under_slurm)

    for rank, answer in enumerate(answers):
        assert "differ in seed" in answer["other seeds"]
        assert "not a sagehop run" in answer["taken folder"]
        assert answer["not distributed"] == f"own{rank}"
        assert "No space left" in answer["full disk"]
        assert answer["sound"] == "run"
        assert answer["finished"] == "run"


def exchange(rank):
    with joined() as ranks:
        gathered = ranks.gather((rank, "é" * 1000 * rank))
        sent = ranks.from_lead({"weight": torch.arange(6).view(2, 3).T} if ranks.leads else None)
        rendezvous.require_same(ranks, {"model": b"same"})
        with pytest.raises(ValueError, match="Ranks 0 and 2 of this job differ in model"):
            rendezvous.require_same(ranks, {"model": b"other" if rank == 2 else b"same", "nodes": None})
        return {"gathered": gathered, "from the lead": sent["weight"].tolist()}


def test_values_of_any_length_reach_every_rank():
    expected = {"gathered": [(0, ""), (1, "é" * 1000), (2, "é" * 2000)], "from the lead": [[0, 3], [1, 4], [2, 5]]}
    assert as_ranks(3, exchange) == [expected] * 3


def resources_with_12_of_16_cores(rank):
    with (
        mock.patch.object(rendezvous, "cpu_limit", return_value=12),
        mock.patch.object(psutil, "cpu_count", return_value=16),
        joined(),
    ):
        graph = load_dataset("store")
        is_mapped = any(entry.path.endswith("store/x.npy") for entry in psutil.Process().memory_maps())
        return {"threads": torch.get_num_threads(), "nodes": graph.num_nodes, "is mapped": is_mapped}


def test_ranks_map_the_store_and_divide_the_cores(awkward):
    awkward.save("store")
    assert as_ranks(3, resources_with_12_of_16_cores) == [{"threads": 4, "nodes": 60, "is mapped": True}] * 3


# Under torchrun.


def launch(node, port):
    """One of two nodes' torchrun, with its output in the file log0 or log1. It trains until it is stopped."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}", "--max-restarts=3"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += ["-m", "sagehop", "train", "store", "--out", "run", "--device", "cpu", "--checkpoint-seconds", "0"]
    command += ["--hidden", "16", "--fanouts", "3,3", "--batch-size", "16", "--patience", "0", "--epochs", "999"]
    with open(f"log{node}", "w") as log:
        return psutil.Popen(command, env=os.environ | LOOPBACK, stdout=log, stderr=log)


def wait_for_epochs(count, launchers):
    file = Path("run/metrics.jsonl")
    while not file.exists() or len(file.read_text().splitlines()) < count:
        assert all(launcher.poll() is None for launcher in launchers), Path("log0").read_text()
        time.sleep(0.005)


@pytest.mark.slow
def test_two_launchers_restart_a_killed_rank_and_stop_on_a_signal(small):
    small.save("store")
    port = free_port()

    launchers = [launch(node, port) for node in range(2)]
    try:
        wait_for_epochs(1, launchers)
        second_rank = launchers[1].children()[0]
        second_rank.kill()
        saved_epochs, _ = saved_position()
        wait_for_epochs(saved_epochs + 3, launchers)
    finally:
        for launcher in launchers:
            launcher.terminate()
        psutil.wait_procs(launchers)

    log = Path("log0").read_text()
    assert "2 ranks" in log
    assert "Resuming after" in log
    assert "Stopped by SIGTERM" in log
    assert "epoch 1/" not in Path("log1").read_text()
    their_losses = [line["loss"] for line in history.read(Path("run"))]
    alone = fit(small, Config.read("run/config.toml"), epochs=len(their_losses), out="alone", checkpoint_seconds=30)
    assert_close(their_losses, losses(alone), atol=0, rtol=1e-3)
