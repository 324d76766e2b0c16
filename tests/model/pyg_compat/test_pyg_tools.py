"""Our classes in the hands of PyG's own code, and PyG's in the hands of ours."""

import subprocess
import sys

import pytest
import torch
import torch_geometric.loader
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer

from sagehop.model import GraphSAGE, SAGEConv
from sagehop.runtime import InputError
from sagehop.sampler import LinkNeighborLoader, NeighborLoader


@pytest.fixture
def data():
    return Data(x=torch.randn(20, 6), edge_index=torch.randint(20, (2, 70)))


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("pin_memory", [False, True], ids=["our pass", "torch's pass"])
@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_a_model_of_pygs_infers_over_our_loader(data, pin_memory, cache):
    model = pyg.GIN(6, 8, 2).eval()
    loader = NeighborLoader(data, [-1], batch_size=7, pin_memory=pin_memory)
    assert_close(model.inference(loader, cache=cache), model(data.x, data.edge_index))


def test_the_link_loader_counts_as_pygs(data):
    assert isinstance(LinkNeighborLoader(data, [2]), torch_geometric.loader.LinkNeighborLoader)


def test_an_explainer_finds_the_edges_that_it_finds_in_pygs_model(data):
    def edge_mask(model):
        torch.manual_seed(0)
        task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model, GNNExplainer(epochs=3), "phenomenon", task, edge_mask_type="object")
        return explainer(data.x, data.edge_index, target=torch.ones(20, 3)).edge_mask

    ours, theirs = GraphSAGE(6, 8, 2, 3), pyg.GraphSAGE(6, 8, 2, 3)
    theirs.load_state_dict(ours.state_dict())
    assert_close(edge_mask(ours), edge_mask(theirs))


def test_explaining_works_when_a_layer_of_pygs_was_made_first():
    """PyG generates code for a class with its first layer, so this needs a new process."""
    script = """
import torch, torch_geometric.nn as pyg
from torch_geometric.explain.algorithm.utils import set_masks
pyg.SAGEConv(2, 2)
from sagehop.model import SAGEConv
conv, edge_index, mask = SAGEConv(2, 2), torch.tensor([[0, 1], [1, 0]]), torch.ones(2, requires_grad=True)
set_masks(conv, mask, edge_index)
conv(torch.ones(2, 2), edge_index).sum().backward()
assert mask.grad is not None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_inference_refuses_an_n_id_that_is_not_the_row_number(data):
    model = GraphSAGE(6, 8, 2).eval()
    data.n_id = torch.arange(20)
    assert_close(model.inference(NeighborLoader(data, [-1], batch_size=7)), model(data.x, data.edge_index))
    data.n_id = data.n_id.flip(0)
    with pytest.raises(InputError, match=r"Rename data\.n_id"):
        model.inference(NeighborLoader(data, [-1], batch_size=7))


def test_a_tiny_graph_with_no_target_features_rounds_as_pygs(data):
    ours, theirs = SAGEConv(6, 4), pyg.SAGEConv(6, 4)
    theirs.load_state_dict(ours.state_dict())
    edge_index = torch.stack([data.edge_index[0], data.edge_index[1] % 9])
    arguments = (data.x, None), edge_index, (20, 9)
    assert torch.equal(ours(*arguments), theirs(*arguments))
