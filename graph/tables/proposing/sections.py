"""From what was found in the tables to the sections of their schema."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.proposing.draft import Draft, DraftSection, Guess, either
from sagehop.graph.tables.proposing.keys import Key
from sagehop.graph.tables.proposing.labelling import Labels
from sagehop.graph.tables.proposing.links import Link, Links
from sagehop.graph.tables.proposing.samples import ColumnSample, TableSample
from sagehop.graph.tables.proposing.timing import OR_NONE, Timing
from sagehop.graph.tables.toml_text import toml_string

SPLIT_ANEW = "The files are read as one table, and split anew. To keep their split, give it a column."


@dataclass(frozen=True)
class Sections:
    """Each method adds one section to `draft`."""

    draft: Draft
    keys: Mapping[TableSample, Key]
    links: Links
    timing: Timing
    labels: Labels | None

    def is_edges(self, table: TableSample) -> bool:
        """Whether its rows join two nodes, and need not be nodes themselves.

        Rows that have ids and features are nodes, unless they would be seen before the event that they belong to.
        """
        is_labelled = self.labels is not None and self.labels.table is table
        if len(self.links.of[table]) != 2 or self.links.into(table) or is_labelled:
            return False
        if table not in self.keys:
            return True
        if any(link.nodes.value == table.name for link in self.links.of[table]):
            return False
        features = [column for column in self._unused(table) if not _is_a_weight(column)]
        return not features or bool(self.timing.untimed_events(table))

    def add_nodes(self, table: TableSample) -> None:
        links = self.links.of[table]
        section = self._with_table(table, "nodes", table.name, joined="links to")
        if table in self.keys:
            column = self.keys[table].column.name
            is_named = words.is_named_as_id(column) or words.affinity(column, table.name) or self.links.into(table)
            section.put(
                "id", column, "" if is_named else f"{toml_string(column)} is taken as the id, as it comes first."
            )
        else:
            section.note("No column tells these rows apart, so each row is a node.")
        events = self.timing.untimed_events(table)
        if events:
            leak = f"These rows belong to {either(events)}, but have no time, so a seed would see those of its future."
            section.put("time", *Guess.undecided(f"{leak} Add the time to this table, and name it here. {OR_NONE}"))
        else:
            section.put("time", *self.timing.of[table])
        if any(link.nodes.doubt for link in links):
            for link in links:
                section.put(("links", link.column.name), *link.nodes)
        else:
            section.put("links", {link.column.name: str(link.nodes.value) for link in links})
        if not links and not self.links.naming(table):
            section.note("No other table names these nodes, and they name none, so they play no part.")
        self._put_loose_ids(section, table)

    def add_nodes_without_table(self, name: str) -> None:
        section = self.draft.section("nodes", name, about="has no table")
        section.note("No table has these ids, so the nodes come from the columns that name them, with no features.")

    def add_edges(self, table: TableSample) -> None:
        section = self._with_table(table, "edges", table.name, joined="joins")
        for key, link in zip(("src", "dst"), _source_first(self.links.of[table]), strict=True):
            section.put(key, {"column": link.column.name, "nodes": str(link.nodes.value)}, link.nodes.doubt)
        section.put("time", *self.timing.of[table])
        section.put("split", self._edge_split(table))
        if table.joins_a_split and not self.labels and not _split_in(table):
            section.note(SPLIT_ANEW)
        unused = self._unused(table)
        weight = next(filter(_is_a_weight, unused), None)
        if weight:
            section.put("weight", weight.name)
            unused.remove(weight)
        if unused:
            amounts = [column.name for column in unused if len(column.numbers) and column.numbers.min() >= 0]
            section.note(
                f"Edges have no features, so these take no {either([column.name for column in unused])}. "
                + (f"The key weight may name {either(amounts)}. " if amounts else "")
                + "To keep every column, make this a node type with two links."
            )

    def add_labels(self, labels: Labels) -> None:
        table = labels.table
        about = f"{labels.column.value} in {table.name}"
        section = self.draft.section("labels", about=about)
        if labels.is_apart:
            self._put_label_table(section, table)
        else:
            section.put("nodes", table.name, self._doubt_on_labelled_rows(table))
        section.put("column", *labels.column)
        section.put("split", _split_in(table))
        if table.joins_a_split and not _split_in(table):
            section.note(SPLIT_ANEW)
        if not self.timing.is_timed or self.timing.of[table].value:
            return
        if labels.is_apart and self._labels_timed_nodes(table):
            section.note("The labels have no time of their own, so each is predicted as of its node's time.")
        else:
            section.note(
                "The labels have no time, so the model may see events that came after a label was known. To keep "
                "those out, give the labels a table with the time as of which each is to be predicted."
            )

    def _labels_timed_nodes(self, table: TableSample) -> bool:
        named = {link.nodes.value for link in self.links.of[table]}
        return any(time.value for nodes, time in self.timing.of.items() if nodes.name in named)

    def _doubt_on_labelled_rows(self, table: TableSample) -> str:
        if table in self.keys or len(self.links.of[table]) != 1:
            return ""
        return (
            "Each row is a labelled node, and its other columns are features. To label the nodes that the rows name, "
            "move the table, its id and its time to this section."
        )

    def _put_label_table(self, section: DraftSection, table: TableSample) -> None:
        links = self.links.of[table]
        if len(links) == 1:
            nodes = links[0].nodes
            id_column = Guess(links[0].column.name)
        else:
            types = [key.table.name for key in self.keys.values()] + self.links.without_table
            nodes = Guess.undecided(f"Name the node type that is labelled: {either(types or ['NAME'])}.")
            columns = [link.column.name for link in links] or [column.name for column in table.columns]
            id_column = Guess.undecided(f"Name the column that holds its ids: {either(columns)}.")
        section.put("nodes", *nodes)
        section.put("table", self._paths(table))
        section.put("id", *id_column)
        section.put("time", *self.timing.of[table])

    def _with_table(self, table: TableSample, *names: str, joined: str) -> DraftSection:
        targets = ", ".join(str(link.nodes.value) for link in self.links.of[table])
        time = self.timing.of[table].value
        facts = [f"{'' if table.is_whole else 'over '}{table.rows:,} rows"]
        if targets:
            facts.append(f"{joined} {targets}")
        if time:
            facts.append(f"time {time}")
        section = self.draft.section(*names, about="; ".join(facts))
        section.put("table", self._paths(table))
        is_events = targets and not self.links.naming(table) and not self.timing.untimed_events(table)
        if is_events and self.timing.is_timed and not time:
            section.note("These rows have no time, so a seed may see them however late they came.")
        return section

    def _put_loose_ids(self, section: DraftSection, table: TableSample) -> None:
        """As numbers they would be taken for amounts."""
        loose = self.links.loose_ids(table)
        repeated = self.links.repeated_ids(table)
        distinct = [column for column in loose if column not in repeated]
        cure = "If it holds a node type's ids, move it to links."
        for key, columns, fate in (
            ("categories", repeated, "is read as a category"),
            ("exclude", distinct, "is left out"),
        ):
            doubts = [
                f"{toml_string(each.name)} is named as an id, but links to no table, so it {fate}." for each in columns
            ]
            section.put(key, [column.name for column in columns], " ".join([*doubts, cure]) if doubts else "")

    def _unused(self, table: TableSample) -> list[ColumnSample]:
        """The columns that an edge table would lose. Where its time is still open, its dates are not among them."""
        time = self.timing.of[table]
        taken = {link.column.name for link in self.links.of[table]} | {time.value, self._edge_split(table)}
        if table in self.keys:
            taken.add(self.keys[table].column.name)
        is_open = time.value != time.settled
        return [column for column in table.columns if column.name not in taken and not (is_open and column.is_dates)]

    def _edge_split(self, table: TableSample) -> str | None:
        """Only links are learned by one."""
        return None if self.labels else _split_in(table)

    def _paths(self, table: TableSample) -> str | list[str]:
        paths = [_as_written(path, self.draft.file) for path in table.paths]
        return paths[0] if len(paths) == 1 else paths


def _as_written(path: Path, schema: Path) -> str:
    """Relative if it lies below the schema's folder, so that the two can move together. A link keeps its name."""
    absolute = path.parent.resolve() / path.name if path.name not in ("", "..") else path.resolve()
    folder = schema.parent.resolve()
    if not absolute.is_relative_to(folder):
        return str(absolute)
    relative = str(absolute.relative_to(folder))
    return os.path.join(".", relative) if relative.startswith("~") else relative


def _source_first(links: list[Link]) -> list[Link]:
    first, second = (link.column.name for link in links)
    is_reversed = words.has_any(first, words.TARGET_WORDS) or words.has_any(second, words.SOURCE_WORDS)
    return links[::-1] if is_reversed else links


def _split_in(table: TableSample) -> str | None:
    return next((column.name for column in table.columns if column.is_split), None)


def _is_a_weight(column: ColumnSample) -> bool:
    is_named = set(words.words_of(column.name)) - {"edge"} in [{word} for word in words.WEIGHT_WORDS]
    return is_named and len(column.numbers) == len(column.cells) and column.numbers.min() >= 0
