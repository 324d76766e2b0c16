import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier

from sagehop.train.evaluation import boosting
from sagehop.train.evaluation.boosting import Effort

INPUTS = np.random.default_rng(0).normal(size=(10_050, 2))


@pytest.mark.parametrize("seen", [[1, 3], [0, 1, 3]])
def test_the_logits_give_scikit_learns_probabilities_and_none_to_an_unseen_class(seen):
    inputs = INPUTS[:200]
    classes = np.array(seen)[np.digitize(inputs[:, 0], [0, 0.7][: len(seen) - 1])]
    expected = np.zeros((200, 4))
    expected[:, seen] = HistGradientBoostingClassifier(max_iter=5).fit(inputs, classes).predict_proba(inputs)

    logits = boosting.classifier(inputs, classes, 4, rounds=5)(inputs)

    np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=1e-9)


def test_a_class_of_one_node_survives_early_stopping():
    classes = (INPUTS[:, 0] > 0).astype(int)
    classes[0] = 2

    logits = boosting.classifier(INPUTS, classes, 3, rounds=5)(INPUTS)

    assert (logits.argmax(1) == classes).mean() > 0.98


def test_a_label_that_all_or_no_nodes_have_is_predicted_so():
    logits = boosting.labeller(INPUTS[:50], np.tile([0, 1], (50, 1)), rounds=5)(INPUTS[:3])
    assert (logits > 0).tolist() == [[False, True]] * 3


def test_the_effort_gives_up_rows_then_rounds_then_all(monkeypatch):
    monkeypatch.undo()
    assert Effort.affordable(6_000, width=31, trees=1) == (6_000, 100)
    assert Effort.affordable(10**7, width=301, trees=1) == (99_667, 100)
    assert Effort.affordable(200_000, width=301, trees=47) == (20_000, 34)
    assert Effort.affordable(200_000, width=301, trees=200) is None
    assert Effort.affordable(100, width=4, trees=100_000) is None
