"""With every neighbour taken, both loaders give PyG's batches, up to the order of the nodes and the edges."""

import itertools

import pytest
import torch
import torch_geometric.loader as theirs
from torch_geometric.sampler import NegativeSampling

import sagehop.sampler as ours
from tests.peers.batch_facts import edges_by_id, facts, node_stores, seed_positions
from tests.peers.loader_cases import LINK_OPTIONS, NODE_OPTIONS, SEEDS, Case, arguments, every_pair, pyg_takes

pytest.importorskip("pyg_lib")
pytest.importorskip("torch_sparse")
pytestmark = pytest.mark.filterwarnings("ignore:Cannot convert to bidirectional")

NODE_CASES = every_pair(NODE_OPTIONS)
LINK_CASES = every_pair(LINK_OPTIONS)
EVERYONE = [-1, -1]
GRAPHS = 4


class Replayed(NegativeSampling):
    """Has PyG draw the negatives of another batch. If it rejects one as too late, it gets the oldest node."""

    def __init__(self, batch, case, mode, amount, **_weights):
        super().__init__(mode, amount)
        nodes = node_stores(batch)
        ids = {part: nodes[name].n_id[positions] for part, (name, positions) in seed_positions(batch, case).items()}
        if self.is_binary():
            self.negatives = {"src": ids["source"][SEEDS:], "dst": ids["target"][SEEDS:]}
        else:
            by_link = ids["dst_neg_index"].view(SEEDS, -1)
            self.negatives = {"dst": (by_link.T if case.is_disjoint else by_link).flatten()}

    def sample(self, num_samples, endpoint, num_nodes=None):
        negatives = self.negatives.pop(endpoint, torch.zeros(0, dtype=torch.long))
        return torch.nn.functional.pad(negatives, (0, num_samples - len(negatives)))


def batch_of(library, case, seed):
    (batch,) = getattr(library, case.loader)(**arguments(case, EVERYONE, seed))
    return batch


def check(batch, case, seed):
    given = arguments(case, EVERYONE, seed)
    if given.get("neg_sampling"):
        given["neg_sampling"] = Replayed(batch, case, **given["neg_sampling"])
    if case.pyg_mislabels:
        check_repeated_seeds(batch, case, given)
        return
    (expected,) = getattr(theirs, case.loader)(**given)
    assert facts(batch, case) == facts(expected, case)


def check_repeated_seeds(batch, case, given):
    """PyG is given each seed once."""
    seeds = given["input_nodes"] if case.data == "plain" else given["input_nodes"][1]
    given["input_nodes"] = seeds.unique() if case.data == "plain" else ("user", seeds.unique())
    (expected,) = theirs.NeighborLoader(**given)
    users = node_stores(batch)["user"]
    assert users.n_id[: users.batch_size].tolist() == seeds.tolist()
    assert edges_by_id(batch, case) == edges_by_id(expected, case)


@pytest.mark.parametrize("case", NODE_CASES + LINK_CASES, ids=str)
def test_the_batch_is_pygs(case):
    for seed in range(GRAPHS):
        check(batch_of(ours, case, seed), case, seed)


def test_the_cases_hold_every_pair_that_pyg_takes():
    """Links are checked on fewer options, as all of theirs have half a million combinations."""
    link_options = {
        name: LINK_OPTIONS[name] for name in LINK_OPTIONS.keys() - {"shape", "seeds", "replace", "disjoint"}
    }
    for options, cases in [(NODE_OPTIONS, NODE_CASES), (link_options, LINK_CASES)]:
        met = {pair for case in cases for pair in itertools.combinations(case, 2)}
        for choices in itertools.product(*options.values()):
            case = Case(**dict(zip(options, choices, strict=True)))
            assert not pyg_takes(case) or met.issuperset(itertools.combinations(case, 2))


def test_the_comparison_passes_pygs_own_batches():
    for case in NODE_CASES + LINK_CASES:
        if not case.pyg_mislabels:
            check(batch_of(theirs, case, seed=0), case, seed=0)


@pytest.mark.parametrize("name", ["n_id", "x", "batch", "e_id", "edge_attr", "edge_label", "edge_label_time"])
def test_the_comparison_notices_an_attribute_out_of_step(name):
    case = Case("LinkNeighborLoader", time="edge-time", seed_time="seed-time", negatives="binary-1")
    batch = batch_of(theirs, case, seed=0)
    batch[name] = batch[name].roll(1, 0)

    with pytest.raises(AssertionError):
        check(batch, case, seed=0)


def test_the_comparison_notices_an_edge_from_another_tree():
    case = Case(seeds="repeated", disjoint="disjoint")
    batch = batch_of(theirs, case, seed=0)
    source = batch.edge_index[0, 0]
    batch.edge_index[0, 0] = (batch.n_id == batch.n_id[source]).nonzero().max()

    with pytest.raises(AssertionError):
        check(batch, case, seed=0)
