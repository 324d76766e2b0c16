import base64
import copy
import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from typer.testing import CliRunner

from sagehop.bench import ceiling
from sagehop.bench.scaling import measuring, report, results, running, shapes
from sagehop.bench.scaling.sweeps import Point, plan
from sagehop.bench.workers.protocol import Job
from sagehop.cli import app
from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader
from sagehop.train import Config

RELEASED = Path(__file__).parents[1] / "released/sweep-results-1.json"  # as the first format was written


def bench(*words):
    return CliRunner().invoke(app, ["bench", *words], catch_exceptions=False).stdout


def plan_on_six_cores(asked, base, quick=False, own_store=False):
    return plan(asked, base, quick=quick, own_store=own_store, cores=6, gpus=0)


@pytest.mark.slow
def test_a_sweep_of_ones_own_store_is_saved_reported_and_resumed(awkward, monkeypatch):
    """One test, as the sweep takes seconds."""
    store = "<b>$\\store$"  # markup to HTML and to matplotlib
    awkward.save(store)
    monkeypatch.setattr(measuring, "ROUND_SECONDS", 0)
    command = ["scaling", "strong=2", "--store", store, "--rounds", "2", "--device", "cpu"]

    printed = bench(*command)

    assert re.search("strong +2 +sagehop", printed)
    saved = json.loads(Path("scaling/results.json").read_text())
    assert saved["versions"]["torch"] == torch.__version__
    (point,) = saved["points"]
    ours = point["entrants"]["sagehop"]
    assert ours["status"] == "ok"
    assert len(ours["rounds"]) == 2
    assert sum(ours["phase_seconds"].values()) == pytest.approx(ours["step_seconds"])
    assert ours["seeds_per_second"] * ours["step_seconds"] == pytest.approx(len(awkward.train))  # over both ranks
    assert {"inference_seconds", "peak_bytes", "ceiling_share"} < ours.keys()

    # The report escapes the store's name, and needs no network.
    page = Path("scaling/report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;" in page
    assert "http" not in page
    plots = base64.b64decode(re.search('base64,(.*?)"', page)[1])
    assert ElementTree.fromstring(plots).tag.endswith("svg")

    # The same command measures nothing again, and another request is refused.
    monkeypatch.setattr(running, "measure", None)
    assert bench(*command) == printed
    assert {path.name for path in Path("scaling").glob("[!.]*")} == {report.FILE, "results.json"}
    with pytest.raises(InputError, match="differs in its request"):
        bench(*command, "--interfaces")


def test_released_results_open_and_are_reported():
    saved = results.read(RELEASED)

    report.write(saved, Path("report.html"))

    page = Path("report.html").read_text()
    assert "<td>dgl</td>" in page
    assert "out of memory" in page


def test_diff_gives_the_speed_up_from_a_file_to_a_folder():
    released = json.loads(RELEASED.read_text())
    Path("new").mkdir()
    Path("new/results.json").write_text(json.dumps(released))
    slower = copy.deepcopy(released)
    ours = slower["points"][0]["entrants"]["sagehop"]
    ours["step_seconds"] *= 4
    ours["rounds"] = [99]
    Path("slower.json").write_text(json.dumps(slower))

    printed = bench("diff", "slower.json", "new")

    assert re.search(r"hidden +8 .* 4\.00x", printed)
    assert "within the spread" not in printed
    assert "out of memory, then out of memory" in printed


def test_a_point_that_runs_out_is_recorded_and_the_sweep_goes_on(monkeypatch):
    monkeypatch.setattr(running, "machine_speeds", lambda *_: {})

    printed = bench("scaling", "scale=800/0.001", "--seconds", "0", "--device", "cpu")

    points = results.read(Path("scaling"))["points"]
    assert [point["entrants"]["sagehop"]["status"] for point in points] == ["out of memory", "out of time"]
    assert "out of time" in printed
    assert "out of memory" in Path("scaling/report.html").read_text()


def test_a_peer_that_is_killed_does_not_stop_ours(awkward, monkeypatch):
    awkward.save("store")
    Path("peer").write_text("#!/bin/sh\nkill -9 $$\n")
    Path("peer").chmod(0o755)
    monkeypatch.setattr(measuring, "ROUND_SECONDS", 0)

    records = measuring.measure(
        Job(store="store", fanouts=(2,)), ranks=1, peers={"dgl": "./peer"}, rounds=1, seconds=300
    )

    assert records["sagehop"]["status"] == "ok"
    assert records["dgl"]["status"] == "out of memory"


def test_weak_scaling_grows_the_batch_with_the_ranks():
    points = [planned.point for planned in plan_on_six_cores(["weak"], Point(0.1))]

    assert [point.ranks for point in points] == [1, 2, 4, 6]
    assert [point.config.batch_size for point in points] == [1024, 2048, 4096, 6144]


def test_values_are_given_with_slashes_between():
    planned = plan_on_six_cores(["fanouts=25,10/-1"], Point(0.1))

    assert [each.point.config.fanouts for each in planned] == [(25, 10), (-1,)]


def test_the_reference_jobs_value_is_the_base_point():
    base = Point(0.1)

    (planned,) = plan_on_six_cores(["hidden=256"], base)

    assert planned.point == base


def test_ones_own_store_leaves_out_the_sweeps_that_change_the_graph():
    sweeps = {planned.sweep for planned in plan_on_six_cores([], Point(0.1), quick=True, own_store=True)}

    assert "hidden" in sweeps
    assert sweeps.isdisjoint({"scale", "features", "shape"})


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
def test_a_bad_request_is_refused(words, message):
    Path("taken").mkdir()
    Path("taken/report.html").touch()

    with pytest.raises(InputError, match=message):
        bench(*words)


def test_a_road_has_three_edges_at_almost_every_node():
    road = shapes.make("road", scale=0.002, features=7)

    assert road.max_degree == 3
    assert road.num_edges > 2.9 * road.num_nodes
    assert road.num_features == 7


def test_a_hub_has_a_million_edges():
    assert shapes.make("hub", scale=0.002, features=7).max_degree >= 1_000_000


def test_a_bag_has_about_50_of_50_000_words():
    bags = shapes.make("words", scale=0.002, features=100).x

    assert bags.width == 50_000
    assert 45 < len(bags.values) / len(bags) < 55


def test_the_ceilings_count_for_one_layer_by_hand():
    edges, inputs, classes = 2, 5, 7
    graph = Graph.from_csr([0, 2, 2, 2], [1, 2], x=torch.ones(3, inputs), y=[classes - 1, 0, 0])
    batch = next(iter(BlockLoader(graph, [edges], [0])))

    work = ceiling.work(graph, Config(fanouts=(edges,)), batch)

    weights = 2 * inputs * classes
    multiply_adds = 2 * weights  # for the one seed's output, and for the weights' gradient
    floats_moved = edges * inputs + inputs + 2 * classes
    assert work == {"flops": 2 * multiply_adds, "bytes": 4 * floats_moved + 28 * weights}
