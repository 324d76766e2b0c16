import copy

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader

GOOD = {
    "indptr": [0, 2, 3, 3, 4],
    "indices": [1, 2, 0, 3],
    "x": np.ones((4, 2)),
    "y": [0, 1, 1, -1],
    "train": [0],
    "valid": [1],
    "test": [2],
}


def test_rows_list_the_sources_of_in_edges():
    graph = Graph.from_pyg(Data(edge_index=torch.tensor([[3, 0, 2, 1, 2], [3, 1, 0, 0, 0]]), num_nodes=5))
    assert graph.indptr.tolist() == [0, 3, 4, 4, 5, 5]
    assert graph.indices.tolist() == [2, 1, 2, 0, 3]


def test_a_graph_comes_back_from_pyg_unchanged(awkward):
    back = Graph.from_pyg(awkward.to_pyg())
    for name in ("indptr", "indices", "x", "y"):
        assert torch.equal(getattr(back, name), getattr(awkward, name))
    for name in ("train", "valid", "test"):
        assert getattr(back, name).tolist() == sorted(getattr(awkward, name).tolist())


@pytest.mark.parametrize(
    "change",
    [
        {"indices": np.array([1, 2, 0, 3], np.uint32)},
        {"indices": np.array([1, 2, 0, 3], ">i8")},
        {"indices": np.array([3, 0, 2, 1])[::-1]},
        {"indptr": torch.tensor([0.0, 2, 3, 3, 4])},
        {"x": torch.ones(2, 4, requires_grad=True).T},
        {"x": torch.ones(4, 2).to_sparse()},
        {"y": [[0.0], [1.0], [1.0], [np.nan]]},
        {"train": [True, False, False, False]},
    ],
)
def test_other_spellings_give_the_same_graph(change):
    assert Graph.from_csr(**GOOD | change).digest() == Graph.from_csr(**GOOD).digest()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [1, -2, 0, 3]}, r"indices\[1\] is -2, which is negative"),
        ({"indices": [1, 2, 4, 3]}, r"indices\[2\] is 4, which is out of range"),
        ({"indices": [1, 2, 2**32, 3]}, "out of range"),
        ({"indices": [1, 2.5, 0, 3]}, "2.5, which is not a whole number"),
        ({"indices": torch.tensor([1, 2.0**25, 0, 3])}, "may have rounded"),
        ({"indices": ["a", "b", "c", "d"]}, "array of numbers"),
        ({"indptr": [0, 3, 2, 3, 4]}, "decreases at position 2"),
        ({"indptr": [0, 2, 3, 3, 5]}, "ends with 5"),
        ({"indptr": [1, 2, 3, 3, 4]}, "start with 0"),
        ({"indptr": []}, "start with 0"),
        ({"x": np.ones((3, 2))}, "features.* has 3 rows"),
        ({"x": np.ones(4)}, "2 dimension"),
        ({"x": [[0, 0], [0, np.nan], [0, 0], [0, 0]]}, r"x\[1, 1\] is nan"),
        ({"x": np.full((4, 2), -np.inf)}, "is -inf"),
        ({"x": np.full((4, 2), 1e300)}, "is inf in torch.float32"),
        ({"y": [0, 1, 1]}, "labels.* has 3 rows"),
        ({"y": [0, 0.5, 1, 1]}, "not a whole number"),
        ({"y": [0, 1, 1, -2]}, "classes count from 0"),
        ({"y": [0, 1, 1, 10**9]}, "limit is 100,000"),
        ({"y": [[0, 1], [1, -1], [1, 1], [-1, -1]]}, r"y\[1, 1\] is -1, but a node's labels"),
        ({"y": np.array([[0, 1], [1, 2], [1, 1], [0, 0]], np.int8)}, "zeros and ones"),
        ({"train": []}, "train split is empty"),
        ({"test": [False] * 4}, "test split is empty"),
        ({"valid": [True, False]}, "one entry for each"),
        ({"valid": [1, 0]}, "train and valid splits overlap: each holds node 0"),
        ({"train": [0, 0]}, "repeats node 0"),
        ({"train": [3]}, "train split has 1 unlabelled"),
        ({"y": [[-1, -1], [1, 0], [1, 1], [0, 0]]}, "train split has 1 unlabelled"),
        ({"y": [np.nan, -1, 2, 3], "regression": True}, "train split has 1 unlabelled"),
        ({"y": [np.inf, -1, 2, 3], "regression": True}, "a target must be finite"),
        ({"test": [4]}, "out of range"),
        ({"test": [-1]}, "negative"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        Graph.from_csr(**GOOD | change)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [2]])), "out of range"),
        (Data(x=torch.ones(2, 1), edge_index=torch.zeros(3, 2, dtype=torch.long)), "shape"),
        (Data(x=torch.ones(2, 1), edge_index=torch.zeros(2, 1), train_mask=torch.ones(2, 10) > 0), "one entry"),
        (Data(x=torch.ones(2, 1)), "edge_index"),
        (HeteroData(), "homogeneous"),
    ],
)
def test_bad_pyg_data_is_named(data, message):
    with pytest.raises(InputError, match=message):
        Graph.from_pyg(data)


@pytest.mark.parametrize(
    ("labels", "task", "num_classes", "num_outputs"),
    [
        ({"y": [0, 1, 1, -1]}, "binary", 2, 2),
        ({"y": [False, True, True, False]}, "binary", 2, 2),
        ({"y": [0, 4, 1, np.nan]}, "multi-class", 5, 5),
        ({"y": [[0, 1], [1, 1], [0, 0], [np.nan, np.nan]]}, "multi-label", 2, 2),
        ({"y": [0, 1, -1, np.nan], "regression": True}, "regression", 0, 1),
    ],
)
def test_the_labels_form_gives_the_task(labels, task, num_classes, num_outputs):
    graph = Graph.from_csr(**GOOD | labels)
    assert (graph.task, graph.num_classes, graph.num_outputs) == (task, num_classes, num_outputs)


def test_an_edit_in_place_is_checked_before_the_next_batch(awkward):
    batches = iter(BlockLoader(awkward, [2], batch_size=8))
    next(batches)
    awkward.indices[3] = 10**6
    with pytest.raises(InputError, match="out of range"):
        next(batches)


def test_an_edit_is_noticed_in_a_copy_and_in_inference_mode():
    graph = copy.deepcopy(Graph.from_csr(**GOOD))
    graph.indices[0] = 1
    graph.check()
    copied = copy.deepcopy(graph)  # its edit counter starts again
    with torch.inference_mode():
        made_inside = Graph.from_csr(**GOOD | {"indices": torch.tensor(GOOD["indices"], dtype=torch.int32)})
        block = next(iter(BlockLoader(made_inside, [1]))).blocks[0]
        for edited in (copied, made_inside, block):
            edited.indices[0] = 10**9
            with pytest.raises(InputError, match="out of range"):
                edited.check()
