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


def test_it_prints_a_config_and_writes_nothing(awkward):
    awkward.save("store")
    printed = CliRunner().invoke(app, ["train", "store", "--dry-run", "--hidden", "7", "--device", "cpu"]).stdout
    assert Config(**tomllib.loads(printed)) == Config(dataset="store", hidden=7, metric="accuracy", device="cpu")
    assert re.search(r"\(new\)\n# Placement: .*\n# Memory needed: 0\.\d\d GB", printed) and os.listdir() == ["store"]


def test_it_refuses_what_fit_would_and_sizes_a_gpu_job_with_no_gpu(awkward):
    fit(awkward, QUICK)
    assert dry_run(awkward, QUICK).notes[0].endswith("(finished)")
    for settings, message in (({"out": "run"}, "another run"), ({"metric": "rmse"}, "regression")):
        with pytest.raises(InputError, match=message):
            dry_run(awkward, Config(**settings))
    assert any("on the GPU" in note for note in dry_run(awkward, Config(device="cuda")).notes)


@pytest.mark.skipif(bool(torch.version.cuda), reason="a CUDA build's libraries take more")
def test_the_estimate_is_within_a_quarter_of_the_peak():
    (graph := generate(0.04)).save("store")
    code = "import sagehop.cli as c; c.app(standalone_mode=False); print(open('/proc/self/status').read())"
    words = ["train", "store", "--hidden", "1024", "--fanouts", "10,10", "--epochs", "1", "--batch-size", "4096"]
    ended = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True, check=True)
    assert ended.stderr.endswith("with every neighbour.\n")
    status = ended.stdout
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    assert dry_run(graph, Config(hidden=1024, fanouts=(10, 10), batch_size=4096)).memory == pytest.approx(
        peak, rel=0.25
    )
