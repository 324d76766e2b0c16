"""A later table is encoded as a run's was, unless a column has shifted as a whole."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sagehop.graph import audit
from sagehop.runtime import InputError

COUNT = 500


def table(seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": range(COUNT),
            "label": random.integers(2, size=COUNT),
            "share": random.random(COUNT),
            "income": random.lognormal(0, 2, COUNT),
            "refund": random.random(COUNT) * (random.random(COUNT) < 0.1),
            "celsius": random.normal(15, 5, COUNT),
            "verified": random.integers(2, size=COUNT),
            "country": random.choice(["DE", "FR", "NO"], COUNT),
            "vector": random.normal(size=(COUNT, 3)).tolist(),
        }
    )


@pytest.fixture
def later(load):
    """A store holds its encoding as a run does."""
    load(table(0), "0 1\n")
    return lambda nodes, **options: load(nodes, "0 1\n", label=None, like="store0", **options)


SHIFTS = {
    "percentages": ("share", lambda cells: cells * 100),
    "hundredths": ("share", lambda cells: cells / 100),
    "ten times": ("share", lambda cells: cells * 10),
    "cents of a heavy tail": ("income", lambda cells: cells * 100),
    "thousands of a heavy tail": ("income", lambda cells: cells / 1000),
    "a column of mostly zeros": ("refund", lambda cells: cells * 100),
    "fahrenheit": ("celsius", lambda cells: cells * 1.8 + 32),
    "four deviations up": ("celsius", lambda cells: cells + 20),
    "kelvins": ("celsius", lambda cells: cells + 273),
    "one 5 among true and false": ("verified", lambda cells: cells.mask(cells.index == 7, 5)),
    "another spelling": ("country", lambda cells: cells.str.lower()),
    "one value": ("celsius", lambda cells: cells * 0 + 15),
    "logarithms": ("celsius", lambda cells: np.log1p(cells.abs())),
    "a heavy tail cut off": ("income", lambda cells: cells.clip(upper=0.4)),
    "all zero": ("celsius", lambda cells: cells * 0),
    "another sign": ("income", lambda cells: -cells),
    "twenty times a heavy tail": ("income", lambda cells: cells * 20),
    "nearly all missing": ("share", lambda cells: cells.where(cells.index == 0)),
    "all missing": ("share", lambda cells: cells * np.nan),
    "one number of a vector": ("vector", lambda cells: [[a, 100 * b, c] for a, b, c in cells]),
}


@pytest.mark.parametrize("shift", SHIFTS)
def test_a_shifted_column_is_refused_until_it_is_accepted(later, shift):
    name, change = SHIFTS[shift]
    nodes = table(1)
    nodes[name] = change(nodes[name])
    with pytest.raises(InputError, match=rf"^1 column.*'{name}': .*--accept-shift"):
        later(nodes)
    assert f"WARNING: '{name}' has shifted" in audit.render(later(nodes, accept_shift=True).audit)


@pytest.mark.parametrize("rows", [2, 5, 12, 40, COUNT])
def test_other_nodes_some_drift_and_a_few_outliers_pass(later, rows):
    for seed in range(1, 6):
        nodes = table(seed)[:rows]
        nodes["income"] *= 1.5
        nodes.loc[: rows // 20, ["share", "country"]] = 1e4, "new"
        assert later(nodes).num_nodes == rows


def test_sparse_vectors_of_one_distribution_pass(load):
    def vectors(seed):
        random = np.random.default_rng(seed)
        return random.lognormal(size=(COUNT, 500)) * (random.random((COUNT, 500)) < 0.01)

    nodes = table(0)[["id", "label"]]
    load(nodes, "0 1\n", feature_file=vectors(0))
    assert load(nodes, "0 1\n", feature_file=vectors(1), like="store0").num_features == 500
    with pytest.raises(InputError, match="'feature-file': it"):
        load(nodes, "0 1\n", feature_file=100 * vectors(1), like="store0")


def test_a_run_of_encoding_1_knows_only_means_and_deviations(later):
    file = json.loads(Path("store0/encoding.json").read_text())
    del file["encoding"]["spreads"], file["encoding"]["unlabelled"], file["encoding"]["excluded"]
    Path("store0/encoding.json").write_text(json.dumps({**file, "version": 1}))
    assert later(table(1)).num_nodes == COUNT
    with pytest.raises(InputError, match="'share': its mean is"):
        later(table(1).assign(share=lambda nodes: nodes.share * 100))


def test_an_unseen_value_does_not_take_a_known_ones_place(load):
    def nodes(*cells):
        return pd.DataFrame({"id": range(12), "label": [0, 1, -1] * 4, "c": cells * 3})

    load(nodes("F", "1", "2", "x"), "0 1\n", categories="c", unlabelled=-1)
    graph = load(nodes("N", "1", "1.0", "2.0"), "0 1\n", label=None, like="store0", accept_shift=True)
    assert graph.x[:4].tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]]
    assert graph.audit["label"]["unseen"] == 0  # the run's --unlabelled holds


def test_only_columns_that_the_run_does_not_need_can_be_excluded(later):
    nodes = table(1).assign(split="test", train_mask=1)
    assert len(later(nodes, exclude="train_mask").test) == COUNT
    with pytest.raises(InputError, match="'share': the run needs it"):
        later(nodes, exclude="share")


def test_a_later_table_keeps_the_runs_exclusions_and_order_of_labels(load):
    nodes = table(0).assign(split="other words")
    graph = load(nodes, "0 1\n", label="label,verified", exclude="split")
    again = load(nodes, "0 1\n", label="verified,label", like="store0")
    assert again.y.tolist() == graph.y.tolist()
    with pytest.raises(InputError, match="--label does not match the run's label"):
        load(nodes, "0 1\n", label="label", like="store0")


def test_a_number_among_the_words_of_a_boolean_is_named(load):
    nodes = table(0)[["id", "label"]].assign(flag=["yes", "no"] * (COUNT // 2))
    load(nodes, "0 1\n")
    nodes.loc[7, "flag"] = "5"
    with pytest.raises(InputError, match="row 8: '5' in 'flag' is not true or false"):
        load(nodes, "0 1\n", like="store0")


@pytest.mark.parametrize("run", ["checkpoint-1", "encoding-2"])
def test_released_encodings_encode_a_later_table(load, run):
    folder = Path(__file__).parents[2] / "released" / run
    nodes = pd.DataFrame({"id": [0, 1], "a": [0.5, -1], "c": ["y", "x"]})
    number = json.loads((folder / "encoding.json").read_text())["encoding"]["features"][0]
    scaled = (nodes.a - number["mean"]) / number["scale"]
    np.testing.assert_allclose(load(nodes, "0 1\n", label=None, like=folder).x, np.c_[scaled, [0, 1], [1, 0]], 1e-6)
