"""One import, in three stages: read the rows, propose a schema or take a run's, and encode by it."""

import shlex

import numpy as np

from sagehop.graph import store
from sagehop.graph.edge_sorter import EdgeCounts, EdgeSorter
from sagehop.graph.tables import auditing, encoders, features, labels, roles, split, targets
from sagehop.graph.tables.advice import Adviser
from sagehop.graph.tables.column import FEATURE_FILE, Column
from sagehop.graph.tables.edges import EdgeTable, missing_nodes
from sagehop.graph.tables.encoders import Encoder
from sagehop.graph.tables.feature_files import write_features
from sagehop.graph.tables.given_file import FeatureFile
from sagehop.graph.tables.leaks import find_leaks
from sagehop.graph.tables.names import listed, shown
from sagehop.graph.tables.nodes import Nodes
from sagehop.graph.tables.notation import Notation
from sagehop.graph.tables.recipe import recipe_for
from sagehop.graph.tables.request import Request
from sagehop.graph.tables.schema import Degree, Label, Schema
from sagehop.graph.tables.shift import ShiftFinder
from sagehop.runtime import InputError
from sagehop.runtime.disk.manifest import Json


class Importer:
    """Making one reads the node table and the top of each edge table. `run` does the rest."""

    def __init__(self, request: Request, draft: store.Draft) -> None:
        self._request = request
        self._draft = draft
        self._like = request.like
        self._table = roles.open_node_table(request)
        self._adviser = adviser = Adviser(request, self._table)
        with adviser.explaining():
            adviser.id = roles.find_id(self._table, request)
            self._roles = roles.assign(self._table, request, adviser.id.column)
            self._nodes = Nodes(self._table, self._roles.id, self._roles.to_read(), draft.scratch)
            for source in request.edges:
                adviser.edge_tables.append(EdgeTable(source, request, self._nodes))
            self._edge_tables = adviser.edge_tables
            self._file = FeatureFile(request, self._nodes, draft.scratch)
            adviser.keyed = self._file.keyed
            if request.add_missing_nodes:
                self._add_missing_nodes()
            self._file.join()
        self._left_out = dict(self._roles.left_out)
        self._directed = self._like.directed if self._like else request.directed
        self._unlabelled = request.unlabelled or (self._like.unlabelled if self._like else [])
        flags = {"categories": request.categories, "lists": request.lists, "numbers": request.numbers}
        self._asked_kinds = {title: flag for flag, names in flags.items() for title in self._titles(names, f"--{flag}")}

    def run(self) -> None:
        with self._adviser.explaining():
            self._encode()

    def _add_missing_nodes(self) -> None:
        unknown_ids = [table.unknown_ids() for table in self._edge_tables]
        if self._file.keyed:
            unknown_ids.append(self._file.keyed.unknown_ids())
        missing = missing_nodes(unknown_ids)
        if len(missing):
            self._adviser.refuse_a_poor_guess(f"--add-missing-nodes would add {len(missing):,} node(s).")
        self._nodes.add(missing)

    def _encode(self) -> None:
        request = self._request
        nodes = self._nodes
        like = self._like
        given_split, feature_columns = self._split_and_feature_columns()
        label_columns = self._label_columns()
        semicolons = any(part.separator == ";" for part in self._table.parts)
        notation = Notation(
            [*label_columns, *feature_columns], request.decimal, like.decimal if like else {}, semicolons
        )

        label = like.label if like else self._proposed_label(label_columns, notation)
        if label_columns:
            encoded = targets.encode_labels(label, label_columns, notation)
        else:
            encoded = targets.unlabelled(label, nodes.count)
        settled = split.settle(given_split, encoded.y, nodes.index, request.seed, needs_validation=like is None)
        train = settled.parts == split.TRAIN

        # The edges are most of the work, so whatever can be refused without them comes first.
        if like:
            all_encoders = self._encoders_like(like, feature_columns, notation)
            remarks = self._accepted_shifts(like, all_encoders)
        else:
            split.require_trainable(settled, given_split, label, encoded.y)
            all_encoders = self._proposed_encoders(feature_columns, notation, train)
            remarks = self._kept_leaks(all_encoders, encoded.y, train)
        edge_counts = self._write_edges()
        if not all_encoders:
            all_encoders = [self._degree_encoder(edge_counts.degree, train)]

        nonzeros = write_features(self._draft, nodes.count, all_encoders, request.memory)
        width = sum(encoder.width for encoder in all_encoders)
        self._draft.recipe = recipe_for(nodes.count, int(edge_counts.degree.sum()), width, nonzeros)
        nodes.write_ids(self._draft.folder)
        parts = settled.members()
        self._draft.save(y=encoded.y, **parts)
        schema = like or self._schema(label, all_encoders, notation)
        self._draft.encoding = schema.to_json()
        self._draft.audit = {
            "nodes": auditing.of_nodes(nodes, self._roles.id),
            "edges": auditing.of_edges(self._edge_tables, edge_counts, self._directed),
            "label": auditing.of_label(label, label_columns, encoded),
            "split": {"method": settled.method, **{name: len(members) for name, members in parts.items()}},
            "features": [auditing.of_feature(encoder) | remarks.get(encoder, {}) for encoder in all_encoders],
            "left_out": self._left_out,
        }
        if self._file.keyed:
            self._draft.audit["feature_file"] = auditing.of_keyed_lists(self._file.keyed)

    def _split_and_feature_columns(self) -> tuple[split.Given | None, list[Column]]:
        """A column that holds a split is no feature, unless it is named as one."""
        columns = [Column.of(self._nodes, column) for column in self._roles.others]
        named = self._roles.named_features
        as_features = {*(named or ()), *self._asked_kinds}
        found = split.find_given([column for column in columns if column.name not in as_features])
        in_splits = {name for given in found for name in given.columns}
        if self._roles.split is not None:
            chosen = Column.of(self._nodes, self._roles.split)
            found = (
                [split.named(chosen, columns)] if self._request.split else [split.by_its_name(chosen, found), *found]
            )
        feature_columns = []
        for column in columns:
            if column.name in in_splits:
                self._left_out[column.name] = "it holds a split"
            elif named is not None and column.name not in named:
                self._left_out[column.name] = roles.NOT_NAMED
            else:
                feature_columns.append(column)
        return split.agreed(found), feature_columns

    def _label_columns(self) -> list[Column]:
        columns = [Column.of(self._nodes, column) for column in self._roles.labels]
        if not self._unlabelled:
            return columns
        return [column.blanking(labels.is_one_of(self._unlabelled)) for column in columns]

    def _proposed_label(self, columns: list[Column], notation: Notation) -> Label:
        in_numbers = self._asked_kinds.get(columns[0].name) == "numbers"
        return labels.propose_label(columns, notation, self._request.task, self._request.positive, in_numbers)

    def _proposed_encoders(self, columns: list[Column], notation: Notation, train: np.ndarray) -> list[Encoder]:
        request = self._request
        proposed = []
        for column in columns:
            try:
                feature = features.propose_feature(column, notation, train, self._asked_kinds.get(column.name))
            except features.LeftOut as reason:
                if request.features is not None:
                    raise InputError(f"The column {shown(column.name)} cannot be a feature: {reason}.") from None
                self._left_out[column.name] = str(reason)
            else:
                proposed.append(encoders.column_encoder(feature, column, notation))
        return proposed + self._file.proposed_encoders(self._asked_kinds.get(FEATURE_FILE), notation)

    def _encoders_like(self, like: Schema, columns: list[Column], notation: Notation) -> list[Encoder]:
        of_files = self._file.encoders_like(like, notation)
        pairs = zip((feature for feature in like.features if feature.column), columns, strict=True)
        return [encoders.column_encoder(feature, column, notation) for feature, column in pairs] + of_files

    def _degree_encoder(self, degree: np.ndarray, train: np.ndarray) -> Encoder:
        if self._like:
            (feature,) = self._like.features
            assert isinstance(feature, Degree)
        else:
            mean, scale = features.moments(np.log2(1.0 + degree[train]))
            feature = Degree(mean=mean, scale=scale)
        return encoders.DegreeEncoder(feature, degree)

    def _kept_leaks(self, candidates: list[Encoder], y: np.ndarray, train: np.ndarray) -> dict[Encoder, Json]:
        """Refuses each column that gives the label away, unless it is kept by name."""
        kept = {*self._titles(self._request.keep, "--keep"), *(self._roles.named_features or ())}
        leaks = find_leaks(candidates, y, np.flatnonzero(train), self._nodes.index.hashes)
        refused = [encoder.name for encoder in leaks if encoder.name not in kept]
        if refused:
            cure = "leave it out of that file" if FEATURE_FILE in refused else f"pass {_flags('--exclude', refused)}"
            raise InputError(
                f"The label is given away by {listed(refused)}, from which it follows almost perfectly. If that is "
                f"not known at the time of a prediction, {cure}. If it is, pass {_flags('--keep', refused)}."
            )
        return {encoder: {"gives_label_away": True} for encoder in leaks}

    def _accepted_shifts(self, like: Schema, candidates: list[Encoder]) -> dict[Encoder, Json]:
        """Refuses each column that is no longer like the run's, unless that is accepted."""
        finder = ShiftFinder(self._nodes.index.hashes, self._nodes.listed)
        shifts = {}
        for place, encoder in enumerate(candidates):
            shift = finder.shift_in(encoder, like.spreads[place] if like.spreads else None)
            if shift:
                shifts[encoder] = shift
        if shifts and not self._request.accept_shift:
            told = " ".join(f"{shown(encoder.name)}: {shift}." for encoder, shift in list(shifts.items())[:10])
            raise InputError(
                f"{len(shifts):,} column(s) are not as the run saw them, so its predictions would not hold. {told} "
                "Check their units and spelling, or pass --accept-shift."
            )
        return {encoder: {"shift": shift} for encoder, shift in shifts.items()}

    def _write_edges(self) -> EdgeCounts:
        nodes = self._nodes
        memory = self._request.memory // 3
        sorter = EdgeSorter(self._draft.scratch, nodes.count, memory, both_ways=not self._directed, distinct=True)
        for table in self._edge_tables:
            table.add_to(sorter, self._directed)
        dropped = sum(table.counts.dangling for table in self._edge_tables)
        dropped_keys = self._file.keyed.dangling if self._file.keyed else 0
        if dropped or dropped_keys:
            keys = f" and {dropped_keys:,} key(s) of the feature file" if dropped_keys else ""
            self._adviser.refuse_a_poor_guess(f"--drop-dangling would leave out {dropped:,} edge(s){keys}.")
        counts = sorter.write(self._draft.folder)
        if not counts.linked[nodes.listed - 1]:
            nodes.refuse_a_total()
        return counts

    def _schema(self, label: Label, used: list[Encoder], notation: Notation) -> Schema:
        edges = self._edge_tables[0]
        finder = ShiftFinder(self._nodes.index.hashes, self._nodes.listed)
        return Schema(
            directed=self._directed,
            label=label,
            features=[encoder.feature for encoder in used],
            names={
                "id": self._table.names[self._roles.id],
                "src": edges.table.names[edges.ends.source.column],
                "dst": edges.table.names[edges.ends.target.column],
            },
            decimal=notation.used,
            unlabelled=self._unlabelled,
            excluded=[name for name, reason in self._left_out.items() if reason == roles.EXCLUDED],
            spreads=[finder.spread_of(encoder) for encoder in used],
        )

    def _titles(self, names: list[str], flag: str) -> list[str]:
        """The feature file may be named as a column is."""
        columns = self._table.all_named([name for name in names if name != FEATURE_FILE], flag)
        return [*map(self._table.title, columns), *(name for name in names if name == FEATURE_FILE)]


def _flags(flag: str, names: list[str]) -> str:
    """As they would be typed."""
    one_by_one = FEATURE_FILE in names or any("," in name for name in names)
    values = names if one_by_one else [",".join(names)]
    return " ".join(f"{flag} {shlex.quote(value)}" for value in values)
