from pathlib import Path

import pytest
from matplotlib.image import imread

from sagehop.train.runs.curves import draw_curves


@pytest.mark.parametrize("epochs", [1, 60])
def test_the_curves_of_one_epoch_or_of_many_are_drawn_in_colour(epochs):
    history = [{"epoch": epoch, "loss": 1 / epoch, "valid": 0.5} for epoch in range(1, epochs + 1)]

    draw_curves(Path("curves.png"), history, "accuracy", best_epoch=1)

    pixels = imread("curves.png")
    is_coloured = pixels[..., 0] != pixels[..., 2]  # all but the curves is grey
    middle = pixels.shape[1] // 2
    assert is_coloured[:, :middle].any()
    assert is_coloured[:, middle:].any()


def test_a_score_near_the_end_of_float64_is_drawn():
    draw_curves(Path("curves.png"), [{"epoch": 1, "loss": 1.0, "valid": 1.7e308}], "rmse", best_epoch=1)
    assert imread("curves.png").ndim == 3
