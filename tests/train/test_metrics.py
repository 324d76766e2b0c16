import pytest
import torch
from sklearn.metrics import accuracy_score, roc_auc_score

from sagehop.train.metrics import accuracy, roc_auc


def test_scores_match_scikit_learn_with_ties():
    y = (torch.rand(500) < 0.2).long()
    logits = torch.randint(5, (500, 2)).float() + torch.eye(2)[y]
    assert roc_auc(logits, y) == pytest.approx(roc_auc_score(y, logits[:, 1] - logits[:, 0]))
    assert accuracy(logits, y) == accuracy_score(y, logits.argmax(1))
