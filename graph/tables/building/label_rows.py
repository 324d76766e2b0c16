"""The labels and their split: a row for each node, or where labels have times, for each row of their table."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from sagehop.graph import store
from sagehop.graph.checks import UNLABELLED
from sagehop.graph.label_forms import is_labelled
from sagehop.graph.store_layout import SPLITS
from sagehop.graph.tables import labels, split, targets, time_split
from sagehop.graph.tables.building.label_table import LabelTable
from sagehop.graph.tables.building.node_type import NodeType
from sagehop.graph.tables.building.table_columns import TableColumns
from sagehop.graph.tables.clock import Clock
from sagehop.graph.tables.request import LabelRequest
from sagehop.graph.tables.schema import Label
from sagehop.graph.tables.text_table import UNKNOWN

NO_ROW = -1


class Training(NamedTuple):
    """What the features are fitted to.

    Attributes:
        is_trained_on: A mask of the labelled type's nodes: those with a training label.
        y, times: For each of those, its last training label and that one's time, which is infinite if it has none.
        until: The end of the training period, which is the last of those times. None if the labels have none.
    """

    is_trained_on: np.ndarray
    y: np.ndarray
    times: np.ndarray
    until: float | None


class LabelRows:
    """Making one encodes the labels and settles the split. `table` is None if they are in the node table.

    Attributes:
        columns: Those of the table that holds them. None if a later graph has neither table.
        nodes: Each row's, if the labels have times of their own. Else None, as the rows are the nodes.
        times: Each row's own, or else its node's, or else None.
        names: Those of their own columns `id` and `time`, if they have them.
    """

    def __init__(self, request: LabelRequest, labelled: NodeType, table: LabelTable | None, clock: Clock) -> None:
        self._request = request
        self._labelled = labelled
        self._clock = clock
        self.table = table
        self.columns = table.columns if table else labelled.columns
        self.names = {"id": table.id_name} if table else {}
        self.nodes: np.ndarray | None = None
        self.times = labelled.nodes.time
        self._table_rows: np.ndarray | None = None  # each row's in that table, or NO_ROW; None if they are the same
        self._given: split.Given | None = None
        if self.columns:
            self._find_rows(self.columns)
        self.label = request.like or self._proposed(request.task, np.ones(self.count, bool))
        self.targets = self._encoded()
        self.split = self._settled()
        if request.like is None:
            split.require_trainable(self.split, self._given, self.label, self.targets.y)
            if self.times is not None and self.label.task != "regression":
                self._keep_to_the_training_period(self.times)

    @property
    def count(self) -> int:
        return self._labelled.nodes.count if self.nodes is None else len(self.nodes)

    def training(self) -> Training:
        is_train = self.split.is_train
        count = self._labelled.nodes.count
        if self.times is None:
            return Training(is_train, self.targets.y, np.broadcast_to(np.inf, count), None)
        rows = np.flatnonzero(is_train)
        latest_first = rows[np.argsort(-self.times[rows], kind="stable")]
        nodes, firsts = np.unique(latest_first if self.nodes is None else self.nodes[latest_first], return_index=True)
        last_rows = np.full(count, NO_ROW)
        last_rows[nodes] = latest_first[firsts]
        y = _taken(self.targets.y, last_rows, targets.unlabelled(self.label, count).y)
        return Training(last_rows != NO_ROW, y, self.times[last_rows], float(self.times[rows].max()))

    def write(self, draft: store.Draft) -> None:
        draft.save(y=self.targets.y, **self.split.members())
        if self.nodes is not None and self.times is not None:
            draft.save(label_nodes=self.nodes, label_times=self.times)

    def _find_rows(self, columns: TableColumns) -> None:
        nodes = self._labelled.nodes
        self._given = columns.given_split
        time = columns.roles.label_time
        if self.table is None and time is None:
            return
        of_rows = self.table.nodes_of_rows(nodes) if self.table else np.arange(nodes.listed)
        kept = np.flatnonzero(of_rows != UNKNOWN)
        times = None if time is None else self._own_times(columns, time, of_rows)[kept]
        if self.table:
            self.table.refuse_repeats(kept, of_rows[kept], times, nodes)
        if times is None:
            self._table_rows = np.full(nodes.count, NO_ROW)
            self._table_rows[of_rows[kept]] = kept
        else:
            self._table_rows = kept
            self.nodes = of_rows[kept]
            self.times = times
        if self._given:
            parts = _taken(self._given.parts, self._table_rows, np.full(self.count, split.NONE, np.int8))
            self._given = self._given._replace(parts=parts)

    def _own_times(self, columns: TableColumns, place: int, of_rows: np.ndarray) -> np.ndarray:
        column = columns.rows.column(place, with_added=False)
        self.names["time"] = columns.table.names[place]
        times = self._clock.times_in("labels", column)
        of_nodes = self._labelled.nodes.time
        if of_nodes is not None:
            is_too_early = (of_rows != UNKNOWN) & (times < of_nodes[of_rows])
            column.refuse(is_too_early, "is before its node's own time", "A label is no earlier than its node.")
        return times

    def _proposed(self, task: str | None, is_used: np.ndarray) -> Label:
        """From the rows that `is_used` marks."""
        assert self.columns is not None
        whole = self.columns.label_columns
        only = is_used
        if self._table_rows is not None:
            only = np.zeros(whole[0].count, bool)
            only[self._table_rows[is_used & (self._table_rows != NO_ROW)]] = True
        columns = whole if only.all() else [column.among(only) for column in whole]
        in_numbers = self.columns.asked_kinds.get(columns[0].name) == "numbers"
        return labels.propose_label(columns, self.columns.notation, task, self._request.positive, in_numbers)

    def _encoded(self) -> targets.Targets:
        if not (self.columns and self.columns.label_columns):
            return targets.unlabelled(self.label, self.count)
        encoded = targets.encode_labels(self.label, self.columns.label_columns, self.columns.notation)
        if self._table_rows is None:
            return encoded
        return encoded._replace(y=_taken(encoded.y, self._table_rows, targets.unlabelled(self.label, self.count).y))

    def _settled(self) -> split.Split:
        y = self.targets.y
        is_new = self._request.like is None
        if self.times is None:
            seed = self._labelled.request.options.seed
            return split.settle(self._given, y, self._labelled.nodes.index, seed, needs_validation=is_new)
        return time_split.settle(self._given, y, self.times, self._clock.dated, needs_validation=is_new)

    def _keep_to_the_training_period(self, times: np.ndarray) -> None:
        """The classes, and which is the positive one, are those of that period. A later class is left out."""
        until = times[self.split.is_train].max()
        label = self.label
        if label.task != "multi-label":
            label = self._proposed(self._request.task or "multi-class", times <= until)
        elif len(label.columns) == 1 and not label.indicators:
            occurs = (self.targets.y[times <= until] == 1).any(0)
            label = dataclasses.replace(label, classes=list(itertools.compress(label.classes, occurs)))
        if label != self.label:
            self.label = label
            self.targets = self._encoded()
            self.split.parts[~is_labelled(self.targets.y)] = split.NONE
            split.require_trainable(self.split, self._given, label, self.targets.y)


def write_no_labels(draft: store.Draft, count: int) -> None:
    """For `count` nodes of a graph that has only links to learn."""
    draft.save(y=np.full(count, UNLABELLED), **{name: np.empty(0, np.int64) for name in SPLITS})


def _taken(values: np.ndarray, rows: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """`values[rows]`, written over `otherwise`, which stays where a row is NO_ROW."""
    has_a_row = rows != NO_ROW
    otherwise[has_a_row] = values[rows[has_a_row]]
    return otherwise
