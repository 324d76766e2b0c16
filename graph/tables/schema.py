"""How a node table becomes features and labels. The second stage of an import proposes it, or a run gives it.

As JSON it is a store's and a run's encoding.
"""

from dataclasses import asdict, dataclass, field
from typing import ClassVar

from sagehop.runtime.disk.manifest import Json


@dataclass(frozen=True, kw_only=True)
class Feature:
    """`column` is None for features that come from the feature file, or from degree."""

    kind: ClassVar[str]
    column: str | None = None

    def to_json(self) -> Json:
        return {"kind": self.kind, **vars(self)}


@dataclass(frozen=True, kw_only=True)
class Number(Feature):
    """Standardised. `flag`, here and below, is whether one more feature marks a missing cell."""

    kind = "number"
    mean: float
    scale: float
    flag: bool


@dataclass(frozen=True, kw_only=True)
class Boolean(Feature):
    kind = "boolean"
    flag: bool


@dataclass(frozen=True, kw_only=True)
class Embedding(Feature):
    """Lists of `width` numbers. `separator`, here and below, is None unless lists are text of several items."""

    kind = "embedding"
    width: int
    separator: str | None
    flag: bool


@dataclass(frozen=True, kw_only=True)
class Category(Feature):
    kind = "category"
    values: list[str]


@dataclass(frozen=True, kw_only=True)
class Tokens(Feature):
    kind = "tokens"
    values: list[str]
    separator: str | None


@dataclass(frozen=True, kw_only=True)
class File(Feature):
    kind = "file"
    width: int


@dataclass(frozen=True, kw_only=True)
class Degree(Feature):
    """`mean` and `scale` are those of its logarithm."""

    kind = "degree"
    mean: float
    scale: float


KINDS = {kind.kind: kind for kind in (Number, Boolean, Embedding, Category, Tokens, File, Degree)}
TASKS = ("binary", "multi-class", "multi-label", "regression")
ClassName = str | int | float | bool


@dataclass(frozen=True, kw_only=True)
class Label:
    """What is predicted.

    Attributes:
        columns: One, or for a multi-label task several of zeros and ones.
        classes: In the order of the model's outputs. Of two, the second is the positive one. A regression has none.
        truth: Whether the classes are words such as yes and no, in any letter case.
        separator: That of a multi-label task's lists.
        indicators: Whether those lists have a 0 or a 1 for every class.
    """

    columns: list[str]
    task: str
    classes: list[ClassName] = field(default_factory=list)
    truth: bool = False
    separator: str | None = None
    indicators: bool = False

    def to_json(self) -> Json:
        """With only the keys that its task has, as they are part of a store's hash."""
        given = {name: value for name, value in vars(self).items() if value}
        holds_lists = self.task == "multi-label" and len(self.columns) == 1
        return {**given, "separator": self.separator} if holds_lists else given


@dataclass(frozen=True)
class Spread:
    """What a feature's values were like, so that a later table's can be held against them.

    Attributes:
        given: The share of the nodes that had a value.
        ranges: A `shift.Range`, as a list, of all its values, and then one of each of a vector's numbers.
    """

    given: float
    ranges: list[list[float]]


@dataclass(frozen=True, kw_only=True)
class Schema:
    """`directed`, `label` and `features` decide what a model sees. The rest helps to read a later table.

    Attributes:
        names: Those of the columns `id`, `src` and `dst`.
        decimal: The decimal mark of each column that showed one, by its plain name.
        unlabelled: The label's values that stand for none.
        excluded: The columns that were left out by name.
        spreads: One for each of the features. Version 1 of the encoding has none.
    """

    directed: bool
    label: Label
    features: list[Feature]
    names: dict[str, str]
    decimal: dict[str, str]
    unlabelled: list[str]
    excluded: list[str]
    spreads: list[Spread]

    @classmethod
    def from_json(cls, encoding: Json) -> "Schema":
        return cls(
            directed=encoding["directed"],
            label=Label(**encoding["label"]),
            features=[_feature(fields) for fields in encoding["features"]],
            names=encoding["names"],
            decimal=encoding["decimal"],
            unlabelled=encoding.get("unlabelled", []),
            excluded=encoding.get("excluded", []),
            spreads=[Spread(**fields) for fields in encoding.get("spreads", [])],
        )

    def to_json(self) -> Json:
        return {
            **vars(self),
            "label": self.label.to_json(),
            "features": [feature.to_json() for feature in self.features],
            "spreads": [asdict(spread) for spread in self.spreads],
        }


def _feature(fields: Json) -> Feature:
    others = {name: value for name, value in fields.items() if name != "kind"}
    return KINDS[fields["kind"]](**others)
