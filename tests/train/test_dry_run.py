import os
import re
import subprocess
import sys
import tomllib

import pytest
import torch
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.graph import generate
from sagehop.runtime import InputError
from sagehop.train import Config, fit
from sagehop.train.dry_run import dry_run
from tests.jobs import QUICK

COMMAND_THEN_STATUS = """
from sagehop.cli import app
app(standalone_mode=False)
print(open("/proc/self/status").read())
"""


def test_it_prints_a_config_and_writes_nothing(awkward):
    awkward.save("store")

    printed = CliRunner().invoke(app, ["train", "store", "--dry-run", "--hidden", "7", "--device", "cpu"]).stdout

    assert Config(**tomllib.loads(printed)) == Config(dataset="store", hidden=7, metric="accuracy", device="cpu")
    assert re.search(r"\(new\)\n# Placement: .*\n# Memory needed: 0\.\d\d GB", printed)
    assert os.listdir() == ["store"]


def test_it_knows_a_finished_run_and_refuses_another_in_its_folder(awkward):
    fit(awkward, QUICK)

    assert dry_run(awkward, QUICK).notes[0].endswith("(finished)")
    with pytest.raises(InputError, match="another run"):
        dry_run(awkward, Config(out="run"))


def test_it_refuses_a_metric_that_fit_would(awkward):
    with pytest.raises(InputError, match="regression"):
        dry_run(awkward, Config(metric="rmse"))


def test_it_sizes_a_gpu_job_with_no_gpu(awkward):
    notes = dry_run(awkward, Config(device="cuda")).notes
    assert any("on the GPU" in note for note in notes)


@pytest.mark.skipif(bool(torch.version.cuda), reason="a CUDA build's libraries take more")
def test_the_estimate_is_within_a_quarter_of_the_peak():
    graph = generate(0.04)
    graph.save("store")
    words = ["train", "store", "--hidden", "1024", "--fanouts", "10,10", "--epochs", "1", "--batch-size", "4096"]
    job = subprocess.run(
        [sys.executable, "-c", COMMAND_THEN_STATUS, *words], capture_output=True, text=True, check=True
    )
    assert job.stderr.endswith("with every neighbour.\n")
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", job.stdout)[1])

    estimate = dry_run(graph, Config(hidden=1024, fanouts=(10, 10), batch_size=4096)).memory

    assert estimate == pytest.approx(peak, rel=0.25)
