import base64
import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from typer.testing import CliRunner

from sagehop.bench.scaling import ceiling, measuring, report, results, running, shapes
from sagehop.bench.scaling.sweeps import Point, points
from sagehop.bench.workers.protocol import Job
from sagehop.cli import app
from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader
from sagehop.train import Config


def bench(*words):
    return CliRunner().invoke(app, ["bench", *words], catch_exceptions=False).stdout


def test_a_sweep_of_ones_own_store_with_its_report_resume_and_comparison(awkward, monkeypatch):
    awkward.save(store := "<b>$\\store$")
    monkeypatch.setattr(measuring, "ROUND_SECONDS", 0)
    command = ["scaling", "strong=2", "--store", store, "--rounds", "2", "--device", "cpu"]
    printed = bench(*command)
    (point,) = (saved := json.loads(Path("scaling/results.json").read_text()))["points"]
    ours = point["entrants"]["sagehop"]
    assert ours["status"] == "ok" and len(ours["rounds"]) == 2 and saved["versions"]["torch"] == torch.__version__
    assert sum(ours["phase_seconds"].values()) == pytest.approx(ours["step_seconds"])
    assert ours["seeds_per_second"] * ours["step_seconds"] == pytest.approx(33)  # over both ranks
    assert {"inference_seconds", "peak_bytes", "ceiling_share"} < ours.keys() and re.search(
        "strong +2 +sagehop", printed
    )

    page = Path("scaling/report.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;" in page and "http" not in page
    assert ElementTree.fromstring(base64.b64decode(re.search('base64,(.*?)"', page)[1])).tag.endswith("svg")

    monkeypatch.setattr(running, "measure", None)
    assert bench(*command) == printed and sorted(path.name for path in Path("scaling").glob("[!.]*")) == [
        report.FILE,
        "results.json",
    ]
    with pytest.raises(InputError, match="differs in its request"):
        bench(*command, "--interfaces")
    ours |= {"step_seconds": 4 * ours["step_seconds"], "rounds": [99]}
    Path("slower.json").write_text(json.dumps(saved))
    assert re.search(r"strong +2 .* 4\.00x", bench("diff", "slower.json", "scaling"))


def test_a_point_that_runs_out_is_recorded_and_the_sweep_goes_on(monkeypatch):
    monkeypatch.setattr(running, "machine_speeds", lambda *_: {})
    printed = bench("scaling", "scale=800/0.001", "--seconds", "0", "--device", "cpu")
    saved = results.read(Path("scaling"))["points"]
    assert [point["entrants"]["sagehop"]["status"] for point in saved] == ["out of memory", "out of time"]
    assert "out of time" in printed and "out of memory" in Path("scaling/report.html").read_text()


def test_a_peer_that_is_killed_does_not_stop_ours(awkward, monkeypatch):
    awkward.save("store")
    Path("peer").write_text("#!/bin/sh\nkill -9 $$\n")
    Path("peer").chmod(0o755)
    monkeypatch.setattr(measuring, "ROUND_SECONDS", 0)
    records = measuring.measure(Job("", "store", fanouts=(2,)), 1, {"dgl": "./peer"}, 1, 300)
    assert [record["status"] for record in records.values()] == ["ok", "out of memory"]


def test_what_a_request_stands_for():
    found = points(["weak", "fanouts=25,10/-1", "hidden=256"], base := Point(0.1), False, False, 6, 0)
    assert [(p.ranks, p.config().batch_size) for *_, p in found[:4]] == [(n, 1024 * n) for n in (1, 2, 4, 6)]
    assert [p.config().fanouts for *_, p in found[4:6]] == [(25, 10), (-1,)] and found[6][2] == base
    assert {sweep for sweep, *_ in points([], base, True, True, 2, 0)}.isdisjoint({"scale", "features", "shape"})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["scaling", "hiden"], "Did you mean 'hidden'"),
        (["scaling", "hidden=0"], "no value of the sweep hidden"),
        (["scaling", "--out", "taken"], "never overwritten"),
        (["--dgl", sys.executable, "scaling"], "options after 'scaling'"),
        (["diff", "taken", "taken"], "not a sagehop sweep"),
    ],
)
def test_refusals(words, message):
    Path("taken").mkdir()
    Path("taken/report.html").touch()
    with pytest.raises(InputError, match=message):
        bench(*words)


def test_the_shapes():
    road, hub = (shapes.make(shape, 0.002, 7) for shape in ("road", "hub"))
    assert (road.max_degree, road.num_features) == (3, 7) and road.num_edges > 2.9 * road.num_nodes
    assert hub.max_degree >= 1_000_000
    words = shapes.make("words", 0.002, 100).x
    assert words.width == 50_000 and 45 < len(words.values) / len(words) < 55


def test_the_ceilings_count_for_one_layer_by_hand():
    graph = Graph.from_csr([0, 2, 2, 2], [1, 2], x=torch.ones(3, 5), y=[6, 0, 0])
    work = ceiling.work(graph, Config(fanouts=(2,)), next(iter(BlockLoader(graph, [2], [0]))))
    assert work == {"flops": 2 * 2 * (10 * 7), "bytes": 4 * (2 * 5 + 5 + 2 * 7) + 28 * 70}
