"""What exact inference computes, and what it does to the model. test_graphsage.py holds its results to PyG's."""

import threading
from concurrent.futures import ThreadPoolExecutor

from torch.testing import assert_close
from torch_geometric.utils import k_hop_subgraph

from sagehop.model import GraphSAGE

PATIENCE = 60  # seconds


def test_inference_computes_only_what_is_needed(awkward):
    model = GraphSAGE(9, 8, 3, norm="layer")
    rows_by_layer = []
    for norm in model.norms[:2]:
        norm.register_forward_hook(lambda module, inputs, out: rows_by_layer.append(len(out)))

    def nodes_within(hops):
        nodes, *_ = k_hop_subgraph(12, hops, awkward.to_pyg().edge_index)
        return len(nodes)

    model.inference(awkward, [12])

    assert rows_by_layer == [nodes_within(2), nodes_within(1)]
    assert rows_by_layer[0] < awkward.num_nodes
    assert model.training


def test_threads_that_share_inference_change_neither_the_mode_nor_each_others_results(awkward):
    model = GraphSAGE(9, 8, 3, dropout=0.5, norm="batch")
    expected = model.inference(awkward)
    second_is_inside = threading.Event()
    first_is_done = threading.Event()
    futures = []

    def overlap(*_):
        """The second thread starts after the first, and ends after it."""
        if threading.current_thread() is threading.main_thread():
            futures.append(pool.submit(model.inference, awkward))
            assert second_is_inside.wait(PATIENCE)
        else:
            second_is_inside.set()
            assert first_is_done.wait(PATIENCE)

    model.convs[0].register_forward_hook(overlap)

    with ThreadPoolExecutor(1) as pool:
        first = model.inference(awkward)
        first_is_done.set()
        second = futures[0].result()

    assert_close(first, expected)
    assert_close(second, expected)
    assert all(module.training for module in model.modules())
    assert model.norms[0].module.num_batches_tracked == 0


def test_inference_runs_the_users_own_modules_and_gives_each_its_mode_back(awkward):
    model = GraphSAGE(9, 8, 2, norm="batch")
    expected = model.inference(awkward)
    called = []
    model.convs[0].register_forward_hook(lambda module, *_: called.append(module))
    model.norms[0].forward = model.norms[0].forward  # bound to it, as by torch.compile and other wrappers
    model.convs[1].eval()

    assert_close(model.inference(awkward), expected)
    assert called == [model.convs[0]]
    assert [conv.training for conv in model.convs] == [True, False]


def test_inference_gives_a_lazy_model_its_width(awkward):
    model = GraphSAGE(-1, 8, 2, residual=True)

    out = model.inference(awkward)

    assert model.convs[0].lin_l.in_channels == model.residual.in_channels == 9
    assert_close(out, model.eval()(awkward.x, awkward))
