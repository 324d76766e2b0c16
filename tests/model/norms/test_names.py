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
def test_pygs_layer_norm_is_over_the_whole_graph_and_ours_over_each_node(norm):
    assert GraphSAGE(9, 16, 2, norm=norm).norms[0].mode == "graph"
    assert GraphSAGE(9, 16, 2, norm="layer").norms[0].mode == "node"


@pytest.mark.parametrize(
    "options",
    [
        {"norm": "lair"},
        {"norm": "batch_norm", "norm_kwargs": {"mode": "node"}},
        {"norm": pyg.LayerNorm(16), "norm_kwargs": {"mode": "node"}},
        {"norm": pyg.LayerNorm},
    ],
    ids=str,
)
def test_what_makes_no_norm_is_refused(options):
    with pytest.raises(InputError, match="norm"):
        GraphSAGE(9, 16, 1, **options)
