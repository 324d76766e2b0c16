import pytest
import torch
from scipy.stats import chisquare
from torch_geometric.data import Data
from torch_geometric.sampler import NegativeSampling, SamplerOutput
from torch_geometric.sampler.neighbor_sampler import edge_sample

from sagehop.runtime import InputError
from sagehop.sampler import LinkNeighborLoader
from tests.sampler.pyg_compat.shop import BUYS, COUNTS, KNOWS, assert_sliced, edges_around, edges_in, shop

NEGATIVES = [None, ("binary", 1), ("binary", 0.5), ("binary", 2.5), ("triplet", 1), ("triplet", 3)]


@pytest.mark.parametrize("negatives", NEGATIVES, ids=str)
@pytest.mark.parametrize("mode", ["merged", "disjoint", "timed"])
@pytest.mark.parametrize("edge_type", [BUYS, KNOWS], ids=["two types", "one type"])
def test_the_seeds_and_labels_are_those_that_pyg_lays_out(edge_type, mode, negatives):
    def seeds_alone(seeds, times):
        nodes = seeds.values()
        examples = torch.arange(sum(map(len, nodes))).split([len(each) for each in nodes])
        return SamplerOutput(seeds, None, None, None, dict(zip(seeds, examples, strict=True)))

    data = shop("nodes")
    options = {"disjoint": mode == "disjoint", "neg_sampling": negatives and NegativeSampling(*negatives)}
    if mode == "timed":
        options.update(time_attr="time", edge_label_time=torch.randint(2, 6, (data[edge_type].num_edges,)))
    loader = LinkNeighborLoader(data, [], edge_type, **options)
    links = loader.input_data[[4, 0, 4, 7, 2]]
    node_times = data.collect("time") if mode == "timed" else None
    torch.manual_seed(1)
    expected = edge_sample(links, seeds_alone, COUNTS, mode != "merged", node_times, options["neg_sampling"])

    torch.manual_seed(1)
    output = loader.link_sampler.sample_from_edges(links, loader.neg_sampling)

    torch.testing.assert_close(output.metadata, expected.metadata)
    for name, nodes in expected.node.items():
        assert torch.equal(output.node[name], nodes)
        assert output.batch is None if mode == "merged" else torch.equal(output.batch[name], expected.batch[name])


def test_a_batch_has_the_neighbourhoods_of_both_ends_with_the_links_among_them():
    data = shop()
    links = data[BUYS].edge_index[:, :3]

    batch = LinkNeighborLoader(data, [-1, -1], ("user", "item"), torch.arange(20))([0, 1, 2])

    assert_sliced(batch, data)
    sources, targets = batch[BUYS].edge_label_index
    assert torch.equal(torch.stack([batch["user"].n_id[sources], batch["item"].n_id[targets]]), links)
    assert batch[BUYS].edge_label.tolist() == [0, 1, 2]
    seeds = [("user", node) for node in links[0].tolist()] + [("item", node) for node in links[1].tolist()]
    assert edges_in(batch) == edges_around(data, seeds, 2)


def test_each_end_of_a_timed_triplet_sees_up_to_its_links_time():
    data = shop("edges")
    times = data[BUYS].time
    options = {"edge_label_time": times, "time_attr": "time", "neg_sampling": "triplet"}

    batch = LinkNeighborLoader(data, [-1, -1], BUYS, **options)([0, 1, 2])

    users, items = batch["user"], batch["item"]
    assert torch.equal(items.seed_time, times[:3])
    for link in range(3):
        ends = [("user", users.src_index), ("item", items.dst_pos_index), ("item", items.dst_neg_index)]
        around = [edges_around(data, [(name, int(batch[name].n_id[at[link]]))], 2, times[link]) for name, at in ends]
        assert edges_in(batch, link) == around[0] + around[1] + around[2]


@pytest.fixture
def ring():
    nodes = torch.arange(4)
    return Data(edge_index=torch.stack([nodes, nodes.roll(1)]), num_nodes=4)


@pytest.mark.parametrize(("labels", "expected"), [([0, 1, 2, 0], [1, 2, 0, 0]), ([1, 3, 2, 1], [1, 3, 0, 0])])
def test_labels_make_room_for_the_negatives_zero(ring, labels, expected):
    loader = LinkNeighborLoader(ring, [1], edge_label=torch.tensor(labels), neg_sampling_ratio=1)
    assert loader([0, 1]).edge_label.tolist() == expected


def test_weighted_negatives_follow_their_weights_and_the_generator(ring):
    def negatives(torch_seed):
        torch.manual_seed(torch_seed)
        asked = {"mode": "triplet", "amount": 4000, "dst_weight": torch.tensor([0, 1, 3, 0])}
        batch = LinkNeighborLoader(ring, [], neg_sampling=asked, generator=torch.Generator().manual_seed(0))([0])
        return batch.n_id[batch.dst_neg_index[0]]

    drawn = negatives(1)

    assert torch.equal(drawn, negatives(2))
    assert chisquare(drawn.bincount(minlength=4)[1:3], [1000, 3000]).pvalue > 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_label_index": torch.tensor([[0], [4]])}, "out of range for 4"),
        ({"edge_label_index": torch.zeros(3, 2).long()}, r"shape \(2, links\)"),
        ({"edge_label": torch.ones(3)}, "there are 4 links"),
        ({"edge_label": torch.ones(4), "neg_sampling": "triplet"}, "needs to be undefined"),
        ({"edge_label_time": torch.ones(4)}, "'time_attr' is not set"),
        ({"time_attr": "time"}, "'edge_label_time' is not set"),
        ({"neg_sampling": "hard"}, "neg_sampling"),
        ({"neg_sampling": {"mode": "binary", "src_weight": torch.ones(3)}}, "each of the 4 nodes"),
        ({"neg_sampling": {"mode": "binary", "dst_weight": torch.zeros(4)}}, "no weight above 0"),
        ({"data": Data(num_nodes=4)}, "Pass edge_label_index"),
        ({"data": shop()}, "one of its edge types"),
        ({"data": shop(), "edge_label_index": ("user", "likes", "item")}, "one of its edge types"),
    ],
)
def test_a_mistake_is_named_when_the_loader_is_made(ring, options, message):
    with pytest.raises(InputError, match=message):
        LinkNeighborLoader(**{"data": ring, "num_neighbors": [1], **options})
