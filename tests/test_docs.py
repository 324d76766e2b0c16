import json
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from torch.testing import assert_close
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.cli.settings import recipe_table, reference_table
from sagehop.train import fit

ROOT = Path(__file__).parents[1]


def code_blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run(command):
    _sagehop, *arguments = shlex.split(command)
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize("table", [reference_table, recipe_table])
def test_the_settings_page_is_current(table):
    assert table() in (ROOT / "docs/settings.md").read_text(encoding="utf-8"), f"Paste this in:\n{table()}"


def test_the_pages_python_runs_as_one_program():
    names = {}

    for page in ("README.md", "docs/pyg.md", "docs/python.md", "docs/training.md"):
        for code in code_blocks(page, "python"):
            exec(code, names)

    assert names["result"].test > 0.5
    assert_close(names["logits"], names["result"].model.inference(names["graph"]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("settings", [{"recipe": "tables"}, {"recipe": "words", "normalize_features": True}], ids=str)
def test_the_model_in_pyg_is_ours(awkward, settings):
    graph = awkward.with_features((3 * awkward.x).exp())
    result = fit(graph, epochs=3, out="my-run", **settings)
    names = {"graph": graph}

    exec(code_blocks("docs/training.md", "python")[0], names)

    assert result.model.scaling is not None
    assert_close(names["logits"], result.model.inference(graph), atol=1e-4, rtol=1e-4)


def test_the_guide_to_ones_own_graph_works_as_written():
    page = "docs/your-own-graph.md"
    shutil.copytree(ROOT / "examples/accounts", ".", dirs_exist_ok=True)
    commands = "".join(code_blocks(page, "sh")).splitlines()

    results = [run(command) for command in commands]

    assert [result.exit_code for result in results] == [0] * 6
    assert "the positive class" in results[0].output
    assert "30 nodes unlabelled" in results[-1].output
    labelled = pd.read_csv("predictions.csv").merge(pd.read_csv("nodes.csv")).dropna()
    mean_probability = labelled.groupby("status").probability.mean()
    assert mean_probability["fraud"] > mean_probability["ok"] + 0.1
    assert list(pd.read_parquet("new-predictions.parquet").id) == list(pd.read_csv("new-nodes.csv").id)

    names = {}
    exec(code_blocks(page, "python")[0], names)

    assert list(names["predictions"].id) == ["A0007", "A0042"]


@pytest.mark.slow
def test_the_guide_to_judging_a_model_works_as_written():
    shutil.copytree(ROOT / "examples/accounts", ".", dirs_exist_ok=True)
    commands = "".join(code_blocks("docs/judging.md", "sh")).splitlines()

    results = {command: run(command) for command in commands}

    assert {result.exit_code for result in results.values()} == {0}
    assert "too close to call" in results["sagehop evaluate run"].stdout
    assert "Boosting on neighbour means" in Path("run/report.html").read_text(encoding="utf-8")
    (as_json,) = (result for command, result in results.items() if "recall.html --json" in command)
    assert json.loads(as_json.stdout)["details"]["threshold_rule"] == "recall=0.8"


def test_the_guide_to_links_works_as_written():
    page = "docs/links.md"
    example, *commands = "".join(code_blocks(page, "sh")).splitlines()
    runpy.run_path(str(ROOT / shlex.split(example)[1]))

    results = [run(command) for command in commands]

    assert {result.exit_code for result in results} == {0}
    top = pd.read_parquet("recommendations.parquet")
    assert len(top) == 300 * 20 and (top.src.str[-1] == top.dst.str[-1]).mean() > 0.8  # the last digit is the town
    at_home, away = pd.read_csv("scores.csv").score
    assert at_home > away
    assert pd.read_csv("later-recommendations.csv").query("src == 'U999'").dst.str.endswith("3").tolist() == [True] * 5

    names = {}
    exec(code_blocks(page, "python")[0], names)

    embeddings, test = names["embeddings"], names["test"]
    assert (names["scores"] > (embeddings[test.src] * embeddings[test.dst.roll(999)]).sum(1)).float().mean() > 0.7


def test_the_guide_to_several_tables_works_as_written(monkeypatch):
    page = "docs/tables-and-time.md"
    example, *commands = "".join(code_blocks(page, "sh")).splitlines()
    _python, script, *arguments = shlex.split(example)
    monkeypatch.setattr("sys.argv", [script, *arguments])
    runpy.run_path(str(ROOT / script))

    results = [run(command) for command in commands]

    assert {result.exit_code for result in results} == {0}
    proposed = Path("shop/graph.toml").read_text(encoding="utf-8")
    assert tomllib.loads(proposed) == tomllib.loads(code_blocks(page, "toml")[0])
    assert "by time" in results[1].output

    names = {}
    for code in code_blocks(page, "python"):
        exec(code, names)

    assert names["proposal"].is_ready
    assert len(names["graph"].y) == len(pd.read_csv("shop/labels.csv"))
