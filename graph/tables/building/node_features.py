"""One node type's features: proposed from its training period, or encoded as a run's were, and then written."""

import shlex

import numpy as np

from sagehop.graph.tables import dates, encoders, features, roles
from sagehop.graph.tables.building.label_rows import Training
from sagehop.graph.tables.building.node_type import NodeType
from sagehop.graph.tables.building.table_columns import asked_kinds, titles
from sagehop.graph.tables.clock import Clock
from sagehop.graph.tables.column import FEATURE_FILE, Column
from sagehop.graph.tables.encoders import Encoder
from sagehop.graph.tables.feature_files import write_features
from sagehop.graph.tables.leaks import find_leaks
from sagehop.graph.tables.names import listed, shown
from sagehop.graph.tables.notation import Notation
from sagehop.graph.tables.schema import Degree, NodeSchema
from sagehop.graph.tables.shift import ShiftFinder
from sagehop.graph.tables.times import is_temporal
from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import Json


class NodeFeatures:
    """Call `propose` or `follow`, and then `write`.

    Attributes:
        left_out: The reason for each column that is not used, by its title.
        remarks: What the audit is to say of a column or of the feature file, by its name.
    """

    def __init__(self, node_type: NodeType, clock: Clock) -> None:
        self.node_type = node_type
        self.encoders: list[Encoder] = []
        self.dates: list[dates.DateColumn] = []
        self.remarks: dict[str, Json] = {}
        self._request = request = node_type.request
        self._clock = clock
        self._is_from_a_period = False
        table = node_type.columns
        self._table = table.table if table else None
        self._columns = table.feature_columns if table else []
        self._notation = table.notation if table else Notation([], request.options.decimal, {}, semicolons=False)
        self._asked_kinds = asked_kinds(request, self._table)
        self._named = (table.roles.named_features if table else None) or frozenset()
        self.left_out = table.left_out if table else {}

    def propose(self, period: np.ndarray | None, scaled_on: np.ndarray | None = None) -> None:
        """Both are masks of the nodes, or None for all: those that decide everything, and those that decide scales."""
        self._is_from_a_period = period is not None
        for column in self._columns:
            try:
                self._propose(column, column if period is None else column.among(period), scaled_on)
            except features.LeftOut as error:
                reason = f"in the training period {error}" if self._is_from_a_period else str(error)
                if self._request.features is not None:
                    raise InputError(f"The column {shown(column.name)} cannot be a feature: {reason}.") from None
                self.left_out[column.name] = reason
        asked = self._asked_kinds.get(FEATURE_FILE)
        self.encoders += self.node_type.file.proposed_encoders(asked, self._notation, period)
        self._write_dates()

    def follow(self, like: NodeSchema) -> None:
        of_file = self.node_type.file.encoders_like(like, self._notation)
        of_columns = [feature for feature in like.features if feature.column]
        for feature, column in zip(of_columns, self._columns, strict=False):
            self.encoders.append(encoders.column_encoder(feature, column, self._notation))
        self.encoders += of_file
        for column in self._columns[len(of_columns) :]:
            self._add_dates(column)
        self._refuse_shifts(like)
        self._write_dates()

    def refuse_leaks(self, training: Training) -> None:
        """Refuses each column that gives the label away, unless it is kept by name."""
        kept = {*titles(self._request.keep, "--keep", self._table), *self._named}
        candidates = [*self.encoders, *(dates.DatesSeen(column, training.times) for column in self.dates)]
        hashes = self.node_type.nodes.index.hashes
        leaks = [
            leak.name for leak in find_leaks(candidates, training.y, np.flatnonzero(training.is_trained_on), hashes)
        ]
        refused = [name for name in leaks if name not in kept]
        if refused:
            cure = "leave it out of that file" if FEATURE_FILE in refused else f"pass {_flags('--exclude', refused)}"
            raise InputError(
                f"The label is given away by {listed(refused)}, from which it follows almost perfectly. If that is "
                f"not known at the time of a prediction, {cure}. If it is, pass {_flags('--keep', refused)}."
            )
        self.remarks = {name: {"gives_label_away": True} for name in leaks}

    def use_degree(self, degree: np.ndarray, scaled_on: np.ndarray) -> None:
        """For a plain graph in which no column gave a feature."""
        if self._request.like:
            (feature,) = self._request.like.features
            assert isinstance(feature, Degree)
        else:
            mean, scale = features.moments(np.log2(1.0 + degree[scaled_on]))
            feature = Degree(mean=mean, scale=scale)
        self.encoders = [encoders.DegreeEncoder(feature, degree)]

    def write(self) -> int:
        """Returns how many cells are not zero."""
        node_type = self.node_type
        return write_features(node_type.draft, node_type.nodes.count, self.encoders, self._request.options.memory)

    def schema(self) -> NodeSchema:
        finder = self._shift_finder()
        return NodeSchema(
            features=[encoder.feature for encoder in self.encoders],
            dates=[each.column.name for each in self.dates],
            timed=self.node_type.nodes.time is not None,
            names=self.node_type.names,
            decimal=self._notation.used,
            excluded=[name for name, reason in self.left_out.items() if reason == roles.EXCLUDED],
            spreads=[finder.spread_of(encoder, self._is_from_a_period) for encoder in self.encoders],
        )

    def _propose(self, column: Column, part: Column, scaled_on: np.ndarray | None) -> None:
        """`part` is the part of `column` that decides."""
        if part is not column and all(cells.null_count == len(cells) for cells in part.chunks()):
            raise features.LeftOut("it is empty")
        asked = self._asked_kinds.get(column.name)
        if self._clock.dated and not (asked and column.is_text) and dates.is_of_dates(part, self._notation):
            self._add_dates(column)
        elif is_temporal(column.cells.type):
            raise features.LeftOut("it holds dates, and the graph's times are plain numbers")
        else:
            scaled_on = np.ones(part.count, bool) if scaled_on is None else scaled_on
            feature = features.propose_feature(part, self._notation, scaled_on, asked)
            self.encoders.append(encoders.column_encoder(feature, column, self._notation))

    def _add_dates(self, column: Column) -> None:
        reader = self._clock.reader(f"nodes.{self.node_type.name}", column.name, column.chunks())
        self.dates.append(dates.DateColumn(column, reader.for_dates()))

    def _write_dates(self) -> None:
        if self.dates:
            dates.write_dates(self.node_type.draft.folder, self.dates)

    def _refuse_shifts(self, like: NodeSchema) -> None:
        """Refuses each column that is no longer like the run's, unless that is accepted."""
        finder = self._shift_finder()
        shifts = {}
        for place, encoder in enumerate(self.encoders):
            shift = finder.shift_in(encoder, like.spreads[place] if like.spreads else None)
            if shift:
                shifts[encoder.name] = shift
        if shifts and not self._request.options.accept_shift:
            told = " ".join(f"{shown(name)}: {shift}." for name, shift in list(shifts.items())[:10])
            raise InputError(
                f"{len(shifts):,} column(s) are not as the run saw them, so its predictions would not hold. {told} "
                "Check their units and spelling, or pass --accept-shift."
            )
        self.remarks = {name: {"shift": shift} for name, shift in shifts.items()}

    def _shift_finder(self) -> ShiftFinder:
        return ShiftFinder(self.node_type.nodes.index.hashes, self.node_type.nodes.listed)


def _flags(flag: str, names: list[str]) -> str:
    """As they would be typed."""
    one_by_one = FEATURE_FILE in names or any("," in name for name in names)
    values = names if one_by_one else [",".join(names)]
    return " ".join(f"{flag} {shlex.quote(value)}" for value in values)
