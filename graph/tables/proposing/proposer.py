"""The steps of a proposal, in their order."""

from collections.abc import Sequence
from pathlib import Path

from sagehop.graph.tables.proposing.draft import Draft
from sagehop.graph.tables.proposing.keys import find_keys
from sagehop.graph.tables.proposing.labelling import find_labels
from sagehop.graph.tables.proposing.linking import find_links
from sagehop.graph.tables.proposing.samples import sample_tables
from sagehop.graph.tables.proposing.sections import Sections
from sagehop.graph.tables.proposing.timing import Timing, find_date_order
from sagehop.graph.tables.times import DATE_ORDERS
from sagehop.graph.types import MAX_NODE_TYPES
from sagehop.runtime import InputError


def propose(paths: Sequence[Path], file: Path, label: str | None, date_order: str | None) -> Draft:
    if date_order not in (None, *DATE_ORDERS):
        raise InputError(f"--date-order must be one of {', '.join(DATE_ORDERS)}, not {date_order!r}.")
    tables = sample_tables(paths)
    labels = find_labels(tables, label)
    label_table = labels.table if labels and labels.is_apart else None
    keys = find_keys(tables, label_table)
    links = find_links(tables, keys, labels)
    timing = Timing(tables, keys, links, labels)

    draft = Draft(file)
    top = draft.section()
    if date_order:
        top.put("date_order", date_order)
    elif timing.is_timed:  # else no date is read
        top.put("date_order", *find_date_order(tables))
    sections = Sections(draft, keys, links, timing, labels)
    edge_tables = [table for table in tables if sections.is_edges(table)]
    node_tables = [table for table in tables if table not in edge_tables and table is not label_table]
    for table in node_tables:
        sections.add_nodes(table)
    for name in links.without_table:
        sections.add_nodes_without_table(name)
    for table in edge_tables:
        sections.add_edges(table)
    if labels:
        sections.add_labels(labels)
    else:
        draft.section().note(
            "No labels were found, so training will learn the links. To predict a column, propose the schema again "
            "with --label COLUMN."
        )

    if not any(links.of[table] for table in tables if table is not label_table):
        top.note("No column was found that holds another table's ids. A graph needs edges: add links or [edges.NAME].")
    if len(node_tables) + len(links.without_table) > MAX_NODE_TYPES:
        top.note(f"A graph has at most {MAX_NODE_TYPES} node types. Remove those that matter least.")
    return draft
