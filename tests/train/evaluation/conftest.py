import pytest
from matplotlib.figure import Figure

from sagehop.train.evaluation import boosting, judge

SAVE_FIGURE = Figure.savefig


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """Fewer rounds and resamples, and plots that are made but not rendered."""
    monkeypatch.setattr(boosting, "ROUNDS", 10)
    monkeypatch.setattr(boosting, "FEWEST_ROUNDS", 2)
    monkeypatch.setattr(judge, "RESAMPLES", 30)
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)


@pytest.fixture
def with_plots(_quick, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", SAVE_FIGURE)
