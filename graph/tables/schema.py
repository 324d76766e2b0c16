"""How the tables become features, edges and labels. The second stage of an import proposes it, or a run gives it.

As JSON it is a store's and a run's encoding.
"""

from dataclasses import dataclass, field
from typing import ClassVar

from sagehop.graph.types import EDGE, NODE, EdgeType, Types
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
AT_THE_TOP = ("features", "names", "decimal", "excluded", "spreads")  # of the labelled type, in an encoding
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
        unseen: The share of its values that the feature does not know, as the training period had none such.
    """

    given: float
    ranges: list[list[float]]
    unseen: float = 0.0

    def to_json(self) -> Json:
        return {"given": self.given, "ranges": self.ranges} | ({"unseen": self.unseen} if self.unseen else {})


@dataclass(frozen=True, kw_only=True)
class NodeSchema:
    """One node type. `features`, `dates` and `timed` decide what a model sees. The rest helps to read a later table.

    Attributes:
        dates: The columns that hold other dates than the nodes' time.
        names: Those of the columns `id` and `time`, if it has them.
        decimal: The decimal mark of each column that showed one, by its plain name.
        excluded: The columns that were left out by name.
        spreads: One for each of the features. Version 1 of the encoding has none.
    """

    features: list[Feature]
    dates: list[str]
    timed: bool
    names: dict[str, str]
    decimal: dict[str, str]
    excluded: list[str]
    spreads: list[Spread]

    @classmethod
    def from_json(cls, fields: Json) -> "NodeSchema":
        return cls(
            features=[_feature(feature) for feature in fields["features"]],
            dates=fields.get("dates", []),
            timed=fields.get("timed", False),
            names=fields["names"],
            decimal=fields["decimal"],
            excluded=fields.get("excluded", []),
            spreads=[Spread(**spread) for spread in fields.get("spreads", [])],
        )

    def to_json(self) -> Json:
        features = [feature.to_json() for feature in self.features]
        return {**vars(self), "features": features, "spreads": [spread.to_json() for spread in self.spreads]}

    @property
    def columns(self) -> list[str]:
        """Those that a later table must have: the features', and then the dates'."""
        return [*(feature.column for feature in self.features if feature.column), *self.dates]


@dataclass(frozen=True, kw_only=True)
class EdgeSchema:
    """One edge table or link. `names` has those of the columns `src`, `dst`, and any `weight`, `time` and `split`."""

    type: EdgeType
    directed: bool
    weighted: bool = False
    timed: bool = False
    names: dict[str, str]

    @classmethod
    def from_json(cls, fields: Json) -> "EdgeSchema":
        return cls(**{**fields, "type": EdgeType(*fields["type"])})

    def to_json(self) -> Json:
        return {**vars(self), "type": list(self.type)}


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The whole graph.

    As JSON, the label and the labelled type's columns are at the top. A plain graph with no weights has no more.

    Attributes:
        label: None for a graph that has only links to learn.
        timed, dated: Whether anything has a time, and whether the times are dates.
        unlabelled: The label's values that stand for none.
        label_names: Those of the labels' own columns `id` and `time`, if they have them.
        date_orders: Which of day and month came first, in each column that showed it.
        time_unit: What the times count, if they are plain numbers that show it.
    """

    types: Types
    nodes: dict[str, NodeSchema]
    edges: list[EdgeSchema]
    label: Label | None
    timed: bool
    dated: bool
    unlabelled: list[str]
    label_names: dict[str, str]
    date_orders: dict[str, str]
    time_unit: str | None

    @property
    def features(self) -> list[Feature]:
        """The labelled type's."""
        return self.nodes[self.types.labelled].features

    @classmethod
    def from_json(cls, encoding: Json) -> "Schema":
        types = Types.from_json(encoding["types"]) if "types" in encoding else Types()
        by_type = dict(encoding.get("nodes", {NODE: {}}))
        at_the_top = {key: encoding[key] for key in AT_THE_TOP if key in encoding}
        by_type[types.labelled] = at_the_top | by_type[types.labelled]
        plain_edges = [{"type": EDGE, "directed": encoding["directed"], "names": encoding["names"]}]
        return cls(
            types=types,
            nodes={name: NodeSchema.from_json(by_type[name]) for name in types.nodes},
            edges=[EdgeSchema.from_json(fields) for fields in encoding.get("edges", plain_edges)],
            label=Label(**encoding["label"]) if "label" in encoding else None,
            timed=encoding.get("timed", False),
            dated=encoding.get("dated", False),
            unlabelled=encoding.get("unlabelled", []),
            label_names=encoding.get("label_names", {}),
            date_orders=encoding.get("date_orders", {}),
            time_unit=encoding.get("time_unit"),
        )

    def to_json(self) -> Json:
        by_type = {name: nodes.to_json() for name, nodes in self.nodes.items()}
        labelled = by_type[self.types.labelled]
        top = {
            "directed": all(edges.directed for edges in self.edges),
            **({"label": self.label.to_json()} if self.label else {}),
            "unlabelled": self.unlabelled,
            **{key: labelled.pop(key) for key in AT_THE_TOP},
        }
        if self.types == Types() and not (self.timed or self.edges[0].weighted):
            return top | {"names": top["names"] | self.edges[0].names}
        return top | {
            "types": self.types.to_json(),
            "timed": self.timed,
            "dated": self.dated,
            "nodes": by_type,
            "edges": [edges.to_json() for edges in self.edges],
            "label_names": self.label_names,
            "date_orders": self.date_orders,
            "time_unit": self.time_unit,
        }


def _feature(fields: Json) -> Feature:
    others = {name: value for name, value in fields.items() if name != "kind"}
    return KINDS[fields["kind"]](**others)
