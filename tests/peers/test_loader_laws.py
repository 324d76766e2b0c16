"""With finite fanouts, both loaders' batches follow the laws of PyG's."""

import pytest
import torch
import torch_geometric.loader as theirs
from sklearn.preprocessing import MultiLabelBinarizer

import sagehop.sampler as ours
from tests.peers.batch_facts import outcomes
from tests.peers.loader_cases import LINK_OPTIONS, NODE_OPTIONS, SEEDS, TIMES, Case, arguments, every_pair

pytest.importorskip("pyg_lib")
pytestmark = pytest.mark.filterwarnings("ignore:Cannot convert to bidirectional")

FANOUTS = [3, 2]
DRAWS = 250  # on each side
SHUFFLES = 300
MARGIN = 1.3  # over the widest gap that any shuffle gave

# PyG samples an induced subgraph with torch_sparse, which is not uniform. Labels and shapes have no part in a law.
OF_A_LAW = {"subgraph_type": ["directional", "bidirectional"], "shape": ["dense"], "seeds": ["distinct", "repeated"]}
OF_LINKS = {"labels": ["unlabelled"], "negatives": ["no-negatives", "binary-0.5", "triplet-2"]}
CASES = [
    *every_pair(NODE_OPTIONS | OF_A_LAW, lambda case: not case.pyg_mislabels),
    *every_pair(LINK_OPTIONS | OF_A_LAW | OF_LINKS),
]


def draws(library, case):
    """The outcomes of the one batch, epoch after epoch."""
    given = arguments(case, FANOUTS)
    if case.replace == "replace" and case.time != "timeless":  # pyg-lib fails where time hides all of a node's edges
        given["edge_label_time" if case.is_link else "input_time"] = torch.full((SEEDS,), TIMES)
    loader = getattr(library, case.loader)(**given)
    return [outcomes(batch, case) for _ in range(DRAWS) for batch in loader]


def agree(first, second):
    """A permutation test of the outcomes' frequencies: of the largest gap between the sides, and of all together."""
    named = [[str(outcome) for outcome in draw] for draw in first + second]
    happened = torch.from_numpy(MultiLabelBinarizer().fit_transform(named)).float()
    standardized = (happened - happened.mean(0)) / happened.std(0).clamp(min=0.1)
    sides = torch.tensor([1.0, -1.0]).repeat_interleave(DRAWS)
    shuffled = sides[torch.rand(SHUFFLES, 2 * DRAWS).argsort(1)]
    gaps = sides @ standardized
    by_chance = shuffled @ standardized
    return all(gaps.norm(order) <= MARGIN * by_chance.norm(order, dim=1).max() for order in (2, torch.inf))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_law_is_pygs(case):
    assert agree(draws(ours, case), draws(theirs, case))


TIMED = Case(time="edge-time", seed_time="seed-time")
LINKS = Case("LinkNeighborLoader", negatives="triplet-1")


@pytest.mark.parametrize(
    ("case", "other"),
    [
        (Case(), Case(replace="replace")),
        (Case(), Case(weights="weighted")),
        (Case(weights="weighted"), Case(weights="weighted", replace="replace")),
        (TIMED, TIMED._replace(strategy="last")),
        (LINKS, LINKS._replace(negative_weights="weighted-negatives")),
    ],
    ids=str,
)
def test_the_comparison_tells_pygs_laws_apart(case, other):
    first = draws(theirs, case)

    assert agree(first, draws(theirs, case))
    assert not agree(first, draws(theirs, other))
