"""The settings that each named dataset starts from."""

from typing import Any

# Chosen on Cora's validation nodes alone; docs/performance.md gives the method.
_CORA = {"fanouts": (-1, -1, -1), "dropout": 0.9, "weight_decay": 0.01, "epochs": 100, "patience": 50}

RECIPES: dict[str, dict[str, Any]] = {
    "demo": {"fanouts": (10, 10), "hidden": 128, "batch_size": 256, "lr": 0.01},
    "cora": _CORA,
    "citeseer": _CORA,
    "pubmed": _CORA,
}
