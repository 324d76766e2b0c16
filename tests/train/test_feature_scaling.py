import dataclasses

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

from sagehop.graph import Graph, SparseRows
from sagehop.model.tables import as_table
from sagehop.sampler import BlockLoader
from sagehop.train import fit, predict
from sagehop.train.feature_scaling import fit_scaling
from tests.jobs import QUICK

NODES = 2000
TRAIN = torch.arange(1000)
FORMS = [pytest.param(torch.clone, id="dense"), pytest.param(SparseRows.from_matrix, id="sparse")]


def standardised(values):
    return (values - values.mean()) / values.std()


def columns():
    """By name, each with whether it needs scaling."""
    normal = torch.randn(NODES)
    is_rare = torch.rand(NODES) < 0.05
    return {
        "normal": (normal, False),
        "uniform": (torch.rand(NODES), False),
        "token": (is_rare.float(), False),
        "mostly true": ((~is_rare).float(), False),
        "constant": (torch.full((NODES,), 3.0), False),
        "empty": (torch.zeros(NODES), False),
        "views": (standardised((3 * normal).exp()), True),
        "rare counts": (is_rare * (3 * normal).exp(), True),
        "years, as given": (2000 + 10 * normal, True),
        "one outlier among the test nodes": (normal.index_fill(0, torch.tensor([1999]), -1e9), True),
        "both ends of float32": ((1e-40 * normal).index_fill(0, torch.tensor([5]), 3e38), True),
    }


@pytest.mark.parametrize("form", FORMS)
def test_only_heavy_tails_are_scaled_and_they_keep_their_order_and_zeros(form):
    values, is_heavy = zip(*columns().values(), strict=True)
    x = torch.stack(values, dim=1)
    is_heavy = torch.tensor(is_heavy)
    table = as_table(form(x))

    scaling = fit_scaling(table, TRAIN)
    scaled = table.scaled(scaling).dense()

    assert scaling.columns.tolist() == is_heavy.nonzero()[:, 0].tolist()
    assert torch.equal(table.dense(), x)
    assert torch.equal(scaled[:, ~is_heavy], x[:, ~is_heavy])
    assert (scaled[x == 0] == 0).all()
    assert (scaled.gather(0, x.argsort(0)).diff(dim=0) >= 0).all()
    assert scaled.abs().max() < 200
    assert 0.5 < scaled[TRAIN, list(columns()).index("views")].std() < 1.5


def test_ordinary_features_need_no_scaling_and_so_no_copy():
    assert fit_scaling(as_table(torch.randn(NODES, 50)), TRAIN) is None


def with_a_heavy_tail(form=torch.clone):
    """The label is whether the one feature is above its median, which standardising leaves at about 1e-9 from it."""
    logarithm = 6 * torch.randn(NODES)
    x = (logarithm.exp() / logarithm.exp().std())[:, None]
    ring = torch.arange(NODES + 1), (torch.arange(NODES) + 1) % NODES
    splits = {"train": TRAIN, "valid": torch.arange(1000, 1500), "test": torch.arange(1500, NODES)}
    return Graph.from_csr(*ring, x=form(x), y=(logarithm > 0).long(), **splits)


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_model_scales_the_features_as_training_did(form):
    graph = with_a_heavy_tail(form)
    config = dataclasses.replace(QUICK, batch_size=100, norm="none", dropout=0, out=None)

    result = fit(graph, config, scale_features=True)

    assert result.test > 0.98 > 0.8 > fit(graph, config).test
    probability = np.array(predict(result, graph)["probability"])
    assert roc_auc_score(graph.y[graph.test], probability[graph.test]) == pytest.approx(result.test, abs=1e-5)
    batch = next(iter(BlockLoader(graph, [-1, -1], graph.test, batch_size=500)))
    assert_close(result.model(graph.x, batch), result.model.inference(graph, graph.test))
    assert_close(result.model(graph.x, graph), result.model.inference(graph))
