"""The settings that each named dataset starts from."""

from sagehop.runtime.disk.manifest import Json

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

RECIPES: dict[str, Json] = {
    "demo": {"fanouts": (10, 10), "hidden": 128, "batch_size": 256, "lr": 0.01},
    "cora": _CORA,
    "citeseer": _CORA,
    "pubmed": _CORA,
    "ogbn-products": {},  # the reference job
    "ogbn-arxiv": {"norm": "batch", "epochs": 50},
}
