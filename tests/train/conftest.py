import pytest

from sagehop.train.runs import curves, run_folder


@pytest.fixture(autouse=True)
def _without_curves(monkeypatch):
    """Drawing curves.png takes three quarters of a tiny run's time, and these tests finish hundreds of runs."""
    monkeypatch.setattr(run_folder, "draw_curves", lambda path, history, metric, best_epoch: None)


@pytest.fixture
def with_curves(_without_curves, monkeypatch):
    """A run draws its curves, as it does outside the tests."""
    monkeypatch.setattr(run_folder, "draw_curves", curves.draw_curves)
