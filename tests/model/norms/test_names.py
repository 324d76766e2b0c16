"""PyG's ways to name a norm."""

import pytest
import torch_geometric.nn as pyg
from torch.testing import assert_close

from sagehop.model import GraphSAGE
from sagehop.runtime import InputError
from tests.model.comparing import twin_models

LAYER_NORM = ["layer_norm", "LayerNorm", "layernorm", "Layer"]
BATCH_NORM = ["BatchNorm", "batch-norm", "batch"]


@pytest.mark.parametrize("norm", LAYER_NORM + BATCH_NORM)
def test_pygs_spelling_of_a_norm_gives_pygs_result(awkward, norm):
    ours, theirs = twin_models(2, norm=norm, norm_kwargs={"mode": "node"} if norm in LAYER_NORM else None)
    edge_index = awkward.to_pyg().edge_index

    assert_close(ours(awkward.x, edge_index), theirs(awkward.x, edge_index))


@pytest.mark.parametrize("norm", LAYER_NORM)
def test_pygs_layer_norm_is_refused_without_the_node_mode(norm):
    with pytest.raises(InputError, match="over the whole graph"):
        GraphSAGE(9, 16, 2, norm=norm)


@pytest.mark.parametrize(
    "options",
    [
        {"norm": "layer", "norm_kwargs": {"mode": "graph"}},
        {"norm": "batch_norm", "norm_kwargs": {"eps": 0.1}},
        {"norm": "graph_norm"},
        {"norm": pyg.LayerNorm(16)},
    ],
    ids=str,
)
def test_other_norms_of_pygs_are_refused(options):
    with pytest.raises(InputError, match="norm"):
        GraphSAGE(9, 16, 2, **options)
