"""The settings that each named dataset starts from."""

from typing import Any

# Chosen on Cora's validation nodes alone; docs/performance.md gives the method.
_CORA = {"fanouts": (-1, -1, -1), "hidden": 512, "dropout": 0.95, "weight_decay": 0.005, "epochs": 120, "patience": 50}

RECIPES: dict[str, dict[str, Any]] = {
    "demo": {"fanouts": (10, 10), "hidden": 128, "batch_size": 256, "lr": 0.01},
    "cora": _CORA,
    "citeseer": _CORA,
    "pubmed": _CORA,
}
