"""The named sets of settings that a run starts from. A store names its recipe, and a named dataset has its own."""

from collections.abc import Mapping

from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import PLAIN_RECIPE, Json
from sagehop.train import link_recipe
from sagehop.train.link_recipe import Outline

LINKS = "links"

# Chosen on Cora's validation nodes alone; docs/performance.md gives the method.
_CORA: Json = {
    "fanouts": (-1, -1, -1),
    "dropout": 0.9,
    "normalize_features": True,
    "input_dropout": 0.5,
    "lr": 0.005,
    "weight_decay": 5e-4,
    "epochs": 200,
    "patience": 100,
}

OF_DATASETS: dict[str, Json] = {
    "demo": {"fanouts": (10, 10), "hidden": 128, "batch_size": 256, "lr": 0.01},
    "cora": _CORA,
    "citeseer": _CORA,
    "pubmed": _CORA,
    "ogbn-products": {},  # the reference job
    "ogbn-arxiv": {"norm": "batch", "epochs": 50},
    "ogbn-papers100m": {},
}
# Their directed edges, in round numbers, and their features.
_SIZES = {
    "demo": (1_200_000, 100),
    "cora": (10_000, 1433),
    "citeseer": (9_000, 3703),
    "pubmed": (90_000, 500),
    "ogbn-products": (120_000_000, 100),
    "ogbn-arxiv": (2_300_000, 128),
    "ogbn-papers100m": (3_200_000_000, 128),
}

# For imported tables. They were chosen on the validation nodes of six real jobs; docs/performance.md has the scores.
_TABLES: Json = {
    "fanouts": (10, 10, 10, 10),
    "hidden": 128,
    "norm": "batch",
    "residual": True,
    "degree": True,
    "dropout": 0.3,
    "scale_features": True,
    "epochs": 500,
    "patience": 50,
    "lr": 0.005,
    "average_weights": True,
    "target_scale": "auto",
    "threshold": "macro-f1",
}
# A node's own words are enough to learn it by heart, most of all along a residual.
_FOR_WORDS: Json = {
    "fanouts": (25, 25, 25, 25),
    "hidden": 256,
    "residual": False,
    "dropout": 0.1,
    "input_dropout": 0.5,
    "lr": 0.003,
    "patience": 80,
}
# The reference job's model, as a fourth hop would multiply a step's work. An epoch has many steps.
_FOR_LARGE: Json = {
    "fanouts": (15, 10, 5),
    "hidden": 256,
    "residual": False,
    "dropout": 0.5,
    "epochs": 200,
    "patience": 10,
}
# With several types, two hops lead from a table to its neighbours' tables, and each edge type has its own fanout.
_TYPED: Json = _TABLES | {"fanouts": (25, 20)}
# Chosen on Formula 1's training and validation rows. A mean over many events blurs the latest ones. Residuals and
# batch norm carried over worse into later years, and weight decay better.
_TIMED: Json = _TYPED | {
    "fanouts": (8, 4),
    "hidden": 64,
    "norm": "layer",
    "residual": False,
    "batch_size": 512,
    "patience": 30,
    "weight_decay": 3e-4,
}
# The reference job's model, with the least work to its accuracy. The outermost hop reads the neighbours' means.
FAST: Json = {
    "fanouts": (5, 5, -1),
    "dropout": 0.2,
    "batch_size": 512,
    "lr": 0.01,
    "average_weights": True,
    "precision": "auto",
}
_FOR_MANY_LABELS: Json = {"epochs": 100, "patience": 5, "weight_decay": 0.0}  # an epoch has many steps

RECIPES: dict[str, Json] = {
    PLAIN_RECIPE: {},
    "fast": FAST,
    "tables": _TABLES,
    "words": _TABLES | _FOR_WORDS,
    "large-tables": _TABLES | _FOR_LARGE,
    "large-words": _TABLES | _FOR_WORDS | _FOR_LARGE,
    "typed": _TYPED,
    "timed": _TIMED,
    "large-typed": _TYPED | _FOR_MANY_LABELS,
    "large-timed": _TIMED | _FOR_MANY_LABELS,
    LINKS: {"task": LINKS, **link_recipe.FROM_FEATURES},
    **OF_DATASETS,
}


def settings_of(recipe: object, outline: Outline, chosen: Mapping[str, object]) -> Json:
    """Those of `recipe`, or with None of the one that suits the graph and the task that is `chosen`."""
    task = str(chosen.get("task", "auto")).lower()
    edge_type = chosen.get("edge_type")
    if recipe is None:
        if task == LINKS or (task == "auto" and not outline.has_labels):
            return link_recipe.settings_for(outline, edge_type)
        recipe = PLAIN_RECIPE if outline.recipe == LINKS else outline.recipe
    name = recipe.lower() if isinstance(recipe, str) else None
    if name not in RECIPES:
        raise InputError(f"There is no recipe {recipe!r}. Pass --recipe with one of {', '.join(RECIPES)}.")
    return RECIPES[name] | link_recipe.settings_for(outline, edge_type) if name == LINKS else RECIPES[name]


def outline_of_dataset(name: str) -> Outline:
    edges, features = _SIZES[name]
    return Outline(name, True, {(): edges}, [features])
