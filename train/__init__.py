"""Training. All but `Config` loads on first use, so that `sagehop --help` need not import torch."""

import importlib
from typing import TYPE_CHECKING

from sagehop.train.config import Config

if TYPE_CHECKING:
    from sagehop.train.evaluation.evaluating import evaluate
    from sagehop.train.evaluation.result import Evaluation
    from sagehop.train.fitting import fit
    from sagehop.train.predicting import predict
    from sagehop.train.row_adam import RowAdam
    from sagehop.train.runs.model_file import load_model
    from sagehop.train.runs.result import Result
    from sagehop.train.tuning.tuning import tune

__all__ = ["Config", "Evaluation", "Result", "RowAdam", "evaluate", "fit", "load_model", "predict", "tune"]
_HOMES = {
    "evaluate": "evaluation.evaluating",
    "Evaluation": "evaluation.result",
    "fit": "fitting",
    "Result": "runs.result",
    "load_model": "runs.model_file",
    "predict": "predicting",
    "RowAdam": "row_adam",
    "tune": "tuning.tuning",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
