import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from sagehop.cli import app
from sagehop.cli.settings import recipe_table, reference_table

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("table", [reference_table, recipe_table])
def test_the_settings_page_is_current(table):
    assert table() in (ROOT / "docs/settings.md").read_text(encoding="utf-8"), f"Paste this in:\n{table()}"


def test_the_examples_run():
    names = {}
    for page in ("README.md", "docs/pyg.md", "docs/python.md", "docs/training.md"):
        for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
            exec(code, names)
    assert names["result"].test > 0.5 and names["theirs"].num_layers == 2


def test_your_own_graph():
    page, names = (ROOT / "docs/your-own-graph.md").read_text(encoding="utf-8"), {}
    shutil.copytree(ROOT / "examples/accounts", ".", dirs_exist_ok=True)
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    results = [CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False) for command in commands]
    assert [result.exit_code for result in results] == [0] * 6
    assert "the positive class" in results[0].output and "30 nodes unlabelled" in results[-1].output
    known = pd.read_csv("predictions.csv").merge(pd.read_csv("nodes.csv")).dropna()
    assert known[known.status == "fraud"].probability.mean() > known[known.status == "ok"].probability.mean() + 0.1
    assert list(pd.read_parquet("new-predictions.parquet").id) == list(pd.read_csv("new-nodes.csv").id)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert list(names["predictions"].id) == ["A0007", "A0042"]
