import re
from pathlib import Path

import pytest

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
