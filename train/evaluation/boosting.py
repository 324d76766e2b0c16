"""scikit-learn's gradient boosting, with outputs in a model's form, and a bound on its work."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from sagehop.train.evaluation.sampling import SEED

Booster = Callable[[np.ndarray], np.ndarray]  # from some nodes' inputs to their (nodes, width) outputs

ROUNDS = 100  # scikit-learn's default
FEWEST_ROUNDS = 20  # with fewer it would be too weak to compare with
MOST_TREES = 300  # in a round, which grows one for each class or label

# A tree costs about (inputs + TREE_INPUTS) * (rows + TREE_ROWS), as even a tree of no rows searches every bin.
TREE_INPUTS = 100
TREE_ROWS = 5_000
WORK = 16e9  # for all the trees of one baseline; about a minute of one core
FEWEST_ROWS = 20_000  # below this, fewer rounds lose less than fewer rows
CELLS = 30e6  # of the inputs, which scikit-learn copies in float64

# A leaf of a rare class takes a step of 1 / share. With no L2 penalty, accuracy among 47 classes halved in four rounds.
RARE = 0.05
NEVER = -1e4  # the logit of a class that no training node has


class Effort(NamedTuple):
    """The most training nodes, and the rounds."""

    rows: int
    rounds: int

    @classmethod
    def affordable(cls, available_rows: int, width: int, trees: int) -> "Effort | None":
        """For `width` inputs and `trees` in a round. It gives up rows first, then rounds, and then is None."""
        work_of_a_row = trees * (width + TREE_INPUTS)
        rows_at_all_rounds = WORK / (ROUNDS * work_of_a_row) - TREE_ROWS
        rows = int(min(available_rows, CELLS / width, max(FEWEST_ROWS, rows_at_all_rounds)))
        rounds = min(ROUNDS, round(WORK / (work_of_a_row * (rows + TREE_ROWS))))
        return cls(rows, rounds) if rounds >= FEWEST_ROUNDS and trees <= MOST_TREES else None


def regressor(inputs: np.ndarray, targets: np.ndarray, rounds: int) -> Booster:
    model = HistGradientBoostingRegressor(max_iter=rounds, random_state=SEED).fit(inputs, targets)
    return lambda rows: model.predict(rows)[:, None]


def classifier(inputs: np.ndarray, classes: np.ndarray, num_classes: int, rounds: int) -> Booster:
    """It gives a logit for each class."""
    seen, counts = np.unique(classes, return_counts=True)
    is_alone = np.isin(classes, seen[counts == 1])
    if is_alone.any():  # its early stopping splits every class in two
        inputs = np.concatenate([inputs, inputs[is_alone]])
        classes = np.concatenate([classes, classes[is_alone]])
    penalty = 1.0 if counts.min() < RARE * len(classes) else 0.0
    model = HistGradientBoostingClassifier(max_iter=rounds, l2_regularization=penalty, random_state=SEED)
    if len(seen) > 1:
        model.fit(inputs, classes)

    def logits(rows: np.ndarray) -> np.ndarray:
        found = np.full((len(rows), num_classes), NEVER)
        found[:, seen] = 0
        if len(seen) == 2:
            found[:, seen[1]] = model.decision_function(rows)
        elif len(seen) > 2:
            found[:, seen] = model.decision_function(rows)
        return found

    return logits


def labeller(inputs: np.ndarray, labels: np.ndarray, rounds: int) -> Booster:
    """It gives a logit for each column of zeros and ones."""
    each = [classifier(inputs, column, 2, rounds) for column in labels.T]
    return lambda rows: np.hstack([np.diff(logits(rows)) for logits in each])
