"""Jobs of several real processes, against one process."""

import dataclasses
import json
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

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
from sagehop.runtime.distributed.rendezvous import joined, require_same
from sagehop.train import Config, fit, predict
from sagehop.train.runs.checkpoints import Checkpoints
from sagehop.train.trainer import Trainer
from tests.jobs import LOOPBACK, QUICK, as_ranks, assert_same_within_rounding, free_port, outcome

PLAIN = dataclasses.replace(QUICK, norm="none", batch_size=16)  # of 33 seeds, the last is one rank's alone
VARIED = [
    {},
    {"validation": "sampled", "batch_size": 5, "norm": "layer", "residual": True, "input_dropout": 0.2},
    {"aggr": "pool", "batch_size": 2, "epochs": 1},
    {"aggr": "lstm", "epochs": 2, "validation": "sampled", "batch_size": 11},
]


def train_each(rank, graph):
    results = [fit(graph, PLAIN, **settings, out=f"run{number}") for number, settings in enumerate(VARIED)]
    nodes = [7, 0, 59, 7]
    table = predict("run0", graph, nodes=nodes, embeddings=True, distributed=True)
    predict("run0", graph, f"all{rank}.parquet", distributed=True)
    half = fit(graph, PLAIN, precision="bf16", out="half")
    return [result.test for result in results], table.to_pydict(), [line["loss"] for line in half.history]


@pytest.mark.parametrize("size", [2, 3])
def test_any_number_of_ranks_gives_one_ranks_run(awkward, size):
    answers = as_ranks(size, train_each, awkward)
    alone = [fit(awkward, PLAIN, **settings, out=f"alone{number}") for number, settings in enumerate(VARIED)]
    assert answers == answers[:1] * size and answers[0][0] == [result.test for result in alone]
    for number in range(len(VARIED)):
        assert_same_within_rounding(f"run{number}", f"alone{number}")
    assert json.loads(Path("run0/result.json").read_text())["hardware"]["ranks"] == size
    assert_close(
        answers[0][1], predict("run0", awkward, nodes=[7, 0, 59, 7], embeddings=True).to_pydict(), atol=1e-5, rtol=0
    )
    assert_close(pq.read_table("all0.parquet").to_pydict(), predict("run0", awkward).to_pydict(), atol=1e-5, rtol=0)
    assert not Path("all1.parquet").exists()
    assert_close(answers[0][2], [line["loss"] for line in alone[0].history], atol=0, rtol=0.03)


def normalise(rank, x, weights):
    with joined(True, "cpu", 0, 60) as ranks:
        norm = new_norm("batch", 4).double()
        rows = [slice(0, 7), slice(7, 7), slice(7, 9)][rank]
        own = torch.cat([x[rows], torch.full((2, 4), 1e3)]).requires_grad_()
        nodes = torch.cat([torch.arange(len(own) - 2), torch.tensor([-1, -1])])
        out = norm_for(norm, ranks).activated(Finished(own), Activation(nodes=nodes))[:-2]
        (out * weights[rows]).sum().backward()
        assert not own.grad[-2:].any()
        tensors = out, own.grad[:-2], ranks.add_up(norm.module.weight.grad), norm.module.running_var
        return [tensor.detach().numpy() for tensor in tensors]


def test_batch_norm_is_torchs_over_the_real_rows_of_every_rank():
    x, weights = torch.randn(2, 9, 4, dtype=torch.float64).clone().unbind()
    oracle = torch.nn.BatchNorm1d(4).double()
    parts = [list(map(torch.from_numpy, each)) for each in zip(*as_ranks(3, normalise, x, weights), strict=True)]
    out = oracle(x.requires_grad_()).relu()
    (out * weights).sum().backward()
    assert_close([torch.cat(parts[0]), torch.cat(parts[1])], [out, x.grad])
    assert_close(parts[2:], [[oracle.weight.grad] * 3, [oracle.running_var] * 3])


def fold(rank, x, weight, weights):
    with joined(True, "cpu", 0, 60) as ranks:
        answers, rows = [], [slice(0, 150), slice(150, 150), slice(150, 200)][rank]
        for objector in (None, 2):
            norm = new_norm("batch", 4)
            own, leaf = x[rows].clone().requires_grad_(rank == objector), weight.clone().requires_grad_()
            out = norm_for(norm, ranks).activated(Product(own, leaf, None), Activation())
            (out * weights[rows]).sum().backward()
            tensors = out, ranks.add_up(leaf.grad.contiguous()), norm.module.running_var
            answers.append([out.grad_fn.name(), *(tensor.detach().numpy() for tensor in tensors)])
        return answers


def test_every_rank_folds_a_batch_norm_or_none_does():
    x, weight, weights, oracle = torch.randn(200, 5), torch.randn(4, 5), torch.randn(200, 4), torch.nn.BatchNorm1d(4)
    answers = zip(*as_ranks(3, fold, x, weight, weights), strict=True)
    out = oracle(x @ weight.requires_grad_().T).relu()
    (out * weights).sum().backward()
    for answer, function in zip(answers, ["_LinearBackward", "_NormaliseBackward"], strict=True):
        names, *parts = zip(*answer, strict=True)
        outs, *shared = (list(map(torch.from_numpy, each)) for each in parts)
        assert set(names) == {function}
        assert_close([torch.cat(outs), *shared], [out, [weight.grad] * 3, [oracle.running_var] * 3], atol=1e-4, rtol=0)


def train(rank, graph, config, victim=None, step=None, number=signal.SIGTERM):
    def on_step(done, _):
        steps.append(done)
        if (rank, done) == (victim, step):
            signal.raise_signal(number)

    steps, validate = [], Trainer.validate

    def validating(trainer):
        on_step("validation", None)
        return validate(trainer)

    try:
        with mock.patch.object(Trainer, "validate", validating):
            return fit(graph, config, on_step=on_step).best_epoch
    except SystemExit as stop:
        return stop.code, stop.reason, [step for step in steps if step != "validation"][-1]


def position():
    progress = Checkpoints(Path("run/checkpoints")).latest()[0]
    return len(progress.history), progress.steps


def test_a_signal_to_one_stops_all_at_one_step_and_another_number_resumes(awkward):
    assert as_ranks(4, train, awkward, PLAIN, 3, 2) == [(75, "SIGTERM", 2)] * 4 and position() == (0, 2)
    assert as_ranks(3, train, awkward, PLAIN, 1, "validation", signal.SIGUSR1) == [(75, "SIGUSR1", 3)] * 3
    assert position() == (0, 3)
    assert as_ranks(2, train, awkward, PLAIN, 0, 7) == [(75, "SIGTERM", 7)] * 2 and position() == (2, 1)
    assert_same_within_rounding(fit(awkward, PLAIN).folder, fit(awkward, PLAIN, out="alone").folder)


def test_the_others_exit_when_one_dies_or_freezes_and_the_resume_is_exact(awkward):
    config = dataclasses.replace(QUICK, batch_size=16, checkpoint_seconds=0)
    as_ranks(2, train, awkward, dataclasses.replace(config, out="undisturbed"))
    survivor, dead = as_ranks(2, train, awkward, config, 1, 4, signal.SIGKILL)
    assert survivor.startswith("RankLostError") and dead is None and position() == (1, 1)
    survivor, _ = as_ranks(2, freeze, awkward, dataclasses.replace(config, rank_timeout=6))
    assert survivor.startswith("RankLostError") and "Timed out" in survivor
    as_ranks(2, train, awkward, config)
    assert outcome("run") == outcome("undisturbed")


def freeze(rank, graph, config):
    Path(f"pid{rank}").write_text(str(os.getpid()))
    try:
        return train(rank, graph, config, 1, 6, signal.SIGSTOP)
    finally:
        os.kill(int(Path("pid1").read_text()), signal.SIGKILL)


def misbehave(rank, graph):
    def outcome_of(**settings):
        try:
            return fit(graph, PLAIN, **settings).folder.name
        except ValueError as error:
            return str(error)

    full = mock.patch.object(Path, "write_bytes", side_effect=OSError(28, "No space left on device"))
    answers = [outcome_of(seed=rank), outcome_of(out="taken"), outcome_of(out=f"own{rank}", distributed=False)]
    with full:
        answers.append(outcome_of(checkpoint_seconds=0))
    return [*answers, outcome_of(), outcome_of()]


def test_one_ranks_error_is_every_ranks(awkward):
    Path("taken").mkdir()
    Path("taken/notes").touch()
    slurm = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0"}
    answers = as_ranks(
        2, misbehave, awkward, variables=lambda r: slurm | {"SLURM_PROCID": str(r), "SLURM_LOCALID": str(r)}
    )
    for rank, (differing, taken, own, full, done, again) in enumerate(answers):
        assert "differ in seed" in differing and "not a sagehop run" in taken and "No space left" in full
        assert (own, done, again) == (f"own{rank}", "run", "run")


def exchange(rank):
    with joined(True, "cpu", 0, 60) as ranks:
        gathered = ranks.gather((rank, "é" * 1000 * rank))
        sent = ranks.from_lead({"weight": torch.arange(6).view(2, 3).T} if rank == 0 else None)
        require_same(ranks, {"model": b"same"})
        with pytest.raises(ValueError, match="Ranks 0 and 2 of this job differ in model"):
            require_same(ranks, {"model": bytes([rank // 2]), "nodes": None})
        return gathered, sent["weight"].tolist()


def test_values_of_any_length_reach_every_rank():
    gathered = [(0, ""), (1, "é" * 1000), (2, "é" * 2000)]
    assert as_ranks(3, exchange) == [(gathered, [[0, 3], [1, 4], [2, 5]])] * 3


def resources(rank):
    cores = mock.patch.multiple("sagehop.runtime.distributed.rendezvous", cpu_limit=lambda: 12)
    with cores, mock.patch("psutil.cpu_count", return_value=16), joined(True, "cpu", 0, 60):
        graph = load_dataset("store")
        mapped = any(entry.path.endswith("store/x.npy") for entry in psutil.Process().memory_maps())
        return torch.get_num_threads(), mapped and graph.num_nodes


def test_ranks_map_the_store_and_divide_the_cores(awkward):
    awkward.save("store")
    assert as_ranks(3, resources) == [(4, 60)] * 3


def test_two_launchers_restart_a_killed_rank_and_stop_on_a_signal(small):
    small.save("store")
    port = free_port()

    def launch(node, epochs):
        command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--max-restarts=3", "-m", "sagehop", "train"]
        command += ["store", "--out", "run", "--device", "cpu", "--hidden", "16", "--fanouts", "3,3", "--patience", "0"]
        command += ["--batch-size", "16", "--checkpoint-seconds", "0", "--epochs", str(epochs)]
        return psutil.Popen(command, env=os.environ | LOOPBACK, stderr=logs[node], stdout=logs[node])

    def after(epochs):
        lines = Path("run/metrics.jsonl")
        while not (lines.exists() and len(lines.read_text().splitlines()) >= epochs):
            assert all(launcher.poll() is None for launcher in launchers), Path("log0").read_text()
            time.sleep(0.005)

    with open("log0", "w") as first, open("log1", "w") as second:
        logs = first, second
        launchers = list(map(partial(launch, epochs=999), range(2)))
        try:
            after(1)
            launchers[1].children()[0].kill()
            after(position()[0] + 3)
        finally:
            for launcher in launchers:
                launcher.terminate()
            psutil.wait_procs(launchers)
    log, quiet = Path("log0").read_text(), Path("log1").read_text()
    assert "2 ranks" in log and "Resuming after" in log and "Stopped by SIGTERM" in log and "epoch 1/" not in quiet
    theirs = [json.loads(line)["loss"] for line in Path("run/metrics.jsonl").read_text().splitlines()]
    alone = fit(small, Config.read("run/config.toml"), epochs=len(theirs), out="alone", checkpoint_seconds=30)
    assert_close(theirs, [line["loss"] for line in alone.history], atol=0, rtol=1e-3)
