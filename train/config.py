"""Every setting, declared once. Flags, config keys, help and the reference page follow from here."""

import dataclasses
import json
import math
import numbers
import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagehop.runtime import InputError
from sagehop.runtime.arguments import fanout_list, whole
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.errors import did_you_mean
from sagehop.train import edge_fanouts, recipes, run_manifest, threshold_rule
from sagehop.train.link_recipe import Outline
from sagehop.train.threshold_rule import ThresholdRule

MAX_HIDDEN = 16384
COLDEST = 0.025  # below it, the exponential of a difference of two scores could overflow
WITH_CUTOFF = re.compile(r"(hits|recall|ndcg)@[1-9][0-9]{0,8}")  # the metrics whose names end with a number
OWN_CODE = "own_code"  # a key in the config.toml of a run that had layers or a loss of the user's

# What other libraries call our settings.
SYNONYMS = {
    "fanouts": ("num_neighbors", "num_neighbours", "sizes", "num_layers", "layers", "hops"),
    "neighbours": ("neighbors", "temporal_strategy"),
    "id_embeddings": ("embedding_dim", "node_embeddings"),
    "negatives": ("num_negatives", "neg_sampling_ratio", "num_neg_samples"),
    "temperature": ("tau",),
    "hidden": ("hidden_channels", "hidden_size", "hidden_dim", "n_hidden", "width"),
    "aggr": ("aggregator", "aggregator_type", "aggregation"),
    "epochs": ("num_epochs", "n_epochs", "max_epochs"),
    "patience": ("early_stopping", "early_stopping_rounds"),
    "lr": ("learning_rate",),
    "weight_decay": ("wd", "l2"),
    "average_weights": ("ema", "swa"),
    "init": ("warm_start", "pretrained", "init_from"),
    "seed": ("random_state", "random_seed"),
    "metric": ("eval_metric", "scoring"),
    "target_scale": ("log_target", "target_transform"),
    "threshold": ("cutoff", "decision_threshold"),
    "precision": ("dtype", "amp"),
    "threads": ("num_workers", "num_threads", "n_jobs"),
    "out": ("output", "output_dir", "out_dir", "folder"),
}
# What users look for among the settings, and where it is.
ELSEWHERE = {
    ("recipe",): "A Config is what a recipe comes to. Make it with Config.resolve(recipe=...), or give fit none.",
    ("model", "conv", "layer"): "fit makes the model itself. For other layers, give it conv= in Python.",
    ("loss", "loss_fn", "criterion", "class_weight"): "For a loss of your own, give fit loss= in Python.",
    ("optimizer", "optim", "scheduler"): "fit uses Adam, with lr and weight_decay. For another, write your own loop.",
}


def _setting(default: Any, text: str, *, choices: tuple[str, ...] = (), least: int = 0, identity: bool = True) -> Any:
    """`identity` says whether another value makes another run."""
    metadata = {"help": text, "choices": choices, "least": least, "identity": identity}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of one run. The defaults are the reference job; `resolve` applies a dataset's recipe."""

    dataset: str | None = _setting(
        None,
        "A store's path, or demo, cora, citeseer, pubmed, ogbn-products, ogbn-arxiv or ogbn-papers100M.",
        identity=False,
    )
    data_root: str | None = _setting(
        None, "Where downloads lie, as PyG and OGB put them; else the cache.", identity=False
    )
    out: str | None = _setting(None, "The run folder; else runs/<dataset>-<hash>.", identity=False)
    scratch: str | None = _setting(
        None, "Where exact inference puts what does not fit in memory; else the run folder.", identity=False
    )
    init: str | None = _setting(
        None, "A run whose weights to start from. Its settings take the recipe's place.", identity=False
    )

    task: str = _setting(
        "auto",
        "What is learned; auto is nodes if the graph has labels, else links.",
        choices=("auto", "nodes", "links"),
    )
    edge_type: str | None = _setting(None, "For links, the edges to predict, if there are several types of them.")
    negatives: int = _setting(512, "For links, the nodes that a batch's edges share as negatives.", least=1)
    link_loss: str = _setting(
        "softmax", "For links, the loss; sigmoid is the GraphSAGE paper's.", choices=("softmax", "sigmoid")
    )
    temperature: float = _setting(0.1, f"For links, the loss divides each cosine by this; at least {COLDEST}.")

    fanouts: tuple[int, ...] = _setting((15, 10, 5), "Neighbours for each layer, from the seeds outward; -1 takes all.")
    edge_fanouts: str | None = _setting(None, "Other fanouts for some edge types, as in cites=10,5;writes=5,5.")
    neighbours: str = _setting(
        "recent", "Under time, which of its earlier edges a node gets.", choices=("recent", "uniform")
    )
    hidden: int = _setting(256, f"Width of the hidden layers and of embeddings, at most {MAX_HIDDEN}.", least=1)
    aggr: str = _setting(
        "mean",
        "How neighbours are combined; pool is max after a learned layer.",
        choices=("mean", "sum", "add", "max", "pool", "lstm"),
    )
    norm: str = _setting("none", "The norm after each hidden layer.", choices=("none", "layer", "batch"))
    residual: bool = _setting(False, "Add each hidden layer's input to its output.")
    degree: bool = _setting(False, "Give the first layer the logarithm of each node's degree.")
    id_embeddings: int = _setting(
        0, "Width of a learned row for each node with no features, or for links each node; 0 learns none."
    )
    dropout: float = _setting(0.5, "Share of hidden activations dropped in training.")
    scale_features: bool = _setting(False, "Compress the features that have a heavy tail, inside the model.")
    normalize_features: bool = _setting(False, "Divide each node's features by their L1 norm, inside the model.")
    input_dropout: float = _setting(0.0, "Share of input features dropped in training.")

    batch_size: int = _setting(1024, "Seed nodes or edges in a step.", least=1)
    epoch_size: int = _setting(0, "Seed nodes or edges in an epoch; 0 takes all.")
    epochs: int = _setting(20, "The most epochs.", least=1, identity=False)
    patience: int = _setting(20, "Stop after this many epochs with no better validation score; 0 never stops.")
    lr: float = _setting(0.003, "Adam's learning rate.")
    id_lr: float = _setting(0.0, "That of the learned rows; 0 takes lr.")
    weight_decay: float = _setting(0.0, "Adam's L2 penalty.")
    average_weights: bool = _setting(False, "Validate and keep a running average of the weights.")
    precision: str = _setting(
        "fp32",
        "Type of features and activations in training; tf32 is fp32 with a GPU's faster, coarser products; "
        "auto is bf16 where the device has instructions for it.",
        choices=("fp32", "tf32", "bf16", "auto"),
    )
    seed: int = _setting(0, "Fixes the initial weights, the order, the samples and the dropout.")
    sampler: str = _setting("sagehop", "Whose sampler makes the training batches.", choices=("sagehop", "pyg-lib"))

    metric: str = _setting(
        "auto",
        "The score that picks the best epoch; auto suits the label and its balance.",
        choices=(
            *("auto", "accuracy", "f1", "roc-auc", "average-precision", "rmse", "mae", "r2", "rmsle", "log-rmse"),
            *("mrr", "hits@K", "recall@K", "ndcg@K"),
        ),
    )
    validation: str = _setting(
        "auto",
        "How each epoch is scored; auto is exact up to 5 million edges, or for links if cheap.",
        choices=("auto", "exact", "sampled"),
    )
    target_scale: str = _setting(
        "linear",
        "The scale on which amounts are learned; auto is log if they span orders of magnitude and none is negative.",
        choices=("auto", "linear", "log"),
    )
    threshold: float | str = _setting(
        threshold_rule.DEFAULT,
        "The probability above which the positive class or a label is predicted; "
        "macro-f1, precision=0.9 or recall=0.8 chooses it on the validation nodes.",
    )

    device: str = _setting("auto", "auto takes a GPU if there is one.", choices=("auto", "cpu", "cuda"), identity=False)
    placement: str = _setting(
        "auto",
        "With a GPU, what stays in host memory: nothing, the features, or the topology too; auto follows free memory.",
        choices=("auto", "device", "host-features", "host"),
        identity=False,
    )
    capture: bool = _setting(True, "With a GPU, replay the step as one CUDA graph.", identity=False)
    checkpoint_seconds: float = _setting(30.0, "Time between checkpoints; 0 saves after every step.", identity=False)
    time_budget: float = _setting(0.0, "Save and exit with 75 after this many seconds; 0 never does.", identity=False)
    threads: int = _setting(
        0, "CPU threads of each rank; 0 takes torch's count or a rank's share, within the CPU quota.", identity=False
    )
    distributed: bool = _setting(True, "Under torchrun or srun, the processes train one model.", identity=False)
    rank_timeout: float = _setting(600.0, "Seconds that a rank waits for another before it exits.", identity=False)

    def __new__(cls, **settings: object) -> "Config":
        known = [field.name for field in dataclasses.fields(cls)]
        for name in settings:
            if name not in known:
                raise InputError(f"Unknown setting '{name}'. {_advice(name, known)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if self.aggr == "add":
            object.__setattr__(self, "aggr", "sum")
        for name in ("hidden", "id_embeddings"):
            if getattr(self, name) > MAX_HIDDEN:
                raise InputError(f"{name} must be at most {MAX_HIDDEN}, not {getattr(self, name)}.")
        for name in ("dropout", "input_dropout"):
            if getattr(self, name) >= 1:
                raise InputError(f"{name} must be below 1, not {getattr(self, name)}.")
        for name in ("lr", "rank_timeout"):
            if getattr(self, name) == 0:
                raise InputError(f"{name} must be above 0.")
        if self.temperature < COLDEST:
            raise InputError(f"temperature must be at least {COLDEST}, not {self.temperature}.")

    @classmethod
    def resolve(cls, dataset: PathLike | None = None, file: PathLike | None = None, **settings: Any) -> "Config":
        """`settings` over the TOML `file` over the dataset's recipe, or over the one that either names as `recipe`.

        The dataset defaults to the file's, then to that of the run `init`, then to demo.
        """
        from_file = _read(Path(file)) if file else {}
        if OWN_CODE in from_file:
            raise InputError(
                f"{file} is that of a run with layers or a loss of your own, which it cannot hold. Delete its "
                f"{OWN_CODE} line, and then pass them to fit again, or train without them."
            )
        chosen = {**from_file, **settings}
        name = _as_name("dataset", chosen.get("dataset") if dataset is None else dataset)
        name = name or cls._dataset_of(_as_name("init", chosen.get("init"))) or "demo"
        is_a_path = isinstance(dataset, os.PathLike)
        if name.lower() in recipes.OF_DATASETS and not is_a_path:
            return cls.following(recipes.outline_of_dataset(name.lower()), **{**chosen, "dataset": name.lower()})
        return cls.following(Outline.of_store(as_path(name)), **{**chosen, "dataset": name})

    @classmethod
    def following(cls, outline: Outline, /, recipe: object = None, **settings: Any) -> "Config":
        """`settings` over `recipe`; with none over those of the run `init`; with neither over the graph's recipe."""
        init = _as_name("init", settings.get("init"))
        if recipe is None and init is not None:
            recorded = run_manifest.settings_of(as_path(init))
            of_run = {field.name: recorded[field.name] for field in dataclasses.fields(cls) if field.name in recorded}
            return cls(**{**of_run, **settings})
        return cls(**{**recipes.settings_of(recipe, outline, settings), **settings})

    @classmethod
    def read(cls, file: PathLike) -> "Config":
        """The settings in a TOML file, with no recipe."""
        settings = _read(Path(file))
        settings.pop(OWN_CODE, None)
        return cls(**settings)

    @classmethod
    def _dataset_of(cls, run: str | None) -> str | None:
        if run is None or not (as_path(run) / "config.toml").is_file():
            return None
        return cls.read(as_path(run) / "config.toml").dataset

    def identity(self) -> dict[str, Any]:
        """The settings that make this run differ from another on the same data, as JSON holds them."""
        fields = [field for field in dataclasses.fields(self) if field.metadata["identity"]]
        return json.loads(json.dumps({field.name: getattr(self, field.name) for field in fields}))

    def aggregator(self) -> dict[str, Any]:
        """`aggr` as `SAGEConv`'s arguments."""
        named: dict[str, Any] = {"pool": {"aggr": "max", "project": True}, "lstm": {"aggr": "lstm-last"}}
        return named.get(self.aggr, {"aggr": self.aggr})

    def to_toml(self, own_code: Sequence[str] = ()) -> str:
        """Every setting that has a value, but `out`, so that the text can start another run.

        `own_code` names what the run had besides, which no file can hold.
        """
        values = {name: value for name, value in dataclasses.asdict(self).items() if name != "out"}
        values[OWN_CODE] = own_code or None
        # Each of our values is spelled alike in JSON and TOML.
        spelled = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items() if value is not None}
        return "".join(f"{name} = {text}\n" for name, text in spelled.items())


def _advice(unknown: str, known: list[str]) -> str:
    word = unknown.lower().replace("-", "_")
    for setting, synonyms in SYNONYMS.items():
        if word in synonyms:
            return f"Did you mean '{setting}'?"
    for words, advice in ELSEWHERE.items():
        if word in words:
            return advice
    return did_you_mean(word, known)


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} as TOML: {error}") from error


def _checked(field: dataclasses.Field[Any], value: object) -> object:
    name, choices = field.name, field.metadata["choices"]
    if name == "fanouts":
        return fanout_list(_split(value) if isinstance(value, str) else value)
    if name == "edge_fanouts":
        return edge_fanouts.as_text(value)
    if name == "edge_type" and isinstance(value, tuple | list):
        return ".".join(map(str, value))
    if name == "metric" and WITH_CUTOFF.fullmatch(str(value).lower()):
        return str(value).lower()
    if name == "threshold":
        return ThresholdRule.parse(value).setting
    if field.type is int:
        return whole(value, name, field.metadata["least"])
    if field.type is float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
            raise InputError(f"{name} must be a finite number of at least 0, not {value!r}.")
        return float(value)
    if field.type is bool:
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return value
    if choices:
        word = str(value).lower()
        if word not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        return word
    return _as_name(name, value)


def _as_name(setting: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike) or value == "":
        raise InputError(f"{setting} must be a name or a path, not {value!r}.")
    return os.fspath(value)


def _split(text: str) -> list[int]:
    try:
        return [int(word) for word in text.strip("[]").split(",")]
    except ValueError:
        raise InputError(f"fanouts must be whole numbers with commas between, such as 15,10,5, not '{text}'.") from None
