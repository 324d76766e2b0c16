"""What `fit` shows in a notebook."""

import logging
import sys

import pytest

from sagehop.train.progress import notebook_progress
from tests.notebook import displayed, kernel, printed

SETUP = """
import sys; sys.modules["ipywidgets"] = None
import logging
from sagehop.graph import Graph
from sagehop.train import fit
from sagehop.train.runs import run_folder
run_folder.draw_curves = lambda *arguments: None
graph = Graph.from_csr(range(9), range(8), x=[[node] for node in range(8)], y=[0, 1] * 4, train=range(6), valid=[6, 7])
logger = logging.getLogger("sagehop")
steps = []

def train(out):
    return fit(graph, out=out, epochs=9, batch_size=2, hidden=4, threads=1, on_step=lambda *step: steps.append(step))
"""


@pytest.mark.slow
def test_in_a_kernel_one_line_shows_the_progress_and_no_line_is_doubled():
    with kernel() as run:
        run(SETUP)
        messages = run("train('first')")
        *updates, result = displayed(messages)
        assert len({update["transient"]["display_id"] for update in updates}) == 1
        assert "step 3/3  epoch 9/9  loss" in updates[-1]["data"]["text/plain"]
        assert "first" in printed(messages)
        assert "epoch 9/9" not in printed(messages)
        assert "Best epoch: " in result["data"]["text/plain"]
        assert printed(run("print(len(steps), logger.level, logger.handlers)")) == "27 0 []\n"

        messages = run("logging.basicConfig(); train('second');")
        assert printed(messages).count("Training") == 1
        assert "INFO" not in printed(messages)
        assert printed(run("print(logging.root.handlers[0].filters)")) == "[]\n"

        messages = run("logging.root.setLevel('INFO'); train('third');")
        assert printed(messages).count("Training") == printed(messages).count("epoch 9/9") == 1
        assert not displayed(messages)

        messages = run("logger.setLevel('WARNING'); train('fourth');")
        assert not displayed(messages)
        assert not printed(messages)


def test_outside_a_kernel_it_does_nothing(monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", None)  # so that importing it fails
    with notebook_progress(print, epochs=1) as on_step:
        assert on_step is print
        assert not logging.getLogger("sagehop").handlers
