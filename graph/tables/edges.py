"""The edge table, from ids to the nodes' numbers."""

from typing import Any

import pyarrow.compute as pc

from sagehop.graph.edge_sorter import EdgeSorter
from sagehop.graph.tables import roles
from sagehop.graph.tables.nodes import Nodes
from sagehop.graph.tables.source import Table, shown
from sagehop.runtime import InputError

BATCH = 1 << 18
REMEMBERED = 10_000  # unknown ids, among which the first in the file is looked for


def read_edges(
    table: Table, ends: tuple[int, int], nodes: Nodes, sorter: EdgeSorter, drop_dangling: bool
) -> dict[str, Any]:
    """Add each edge to `sorter`, and count what became of the rows."""
    source, target = (roles.id_text(table, end) for end in ends)
    text = bool(table.separators)
    filled = f"coalesce({', '.join(f'c{at}' for at in range(len(table.names)))}) IS NOT NULL" if text else "true"
    comment = "coalesce(c0 LIKE '#%', false)" if text else "false"
    counts = {"rows": 0, "skipped": 0, "dangling": 0}
    unknown: set[str] = set()
    table.database.connection.execute("SET preserve_insertion_order = false")
    with table.reading():
        query = f"""
            SELECT s.node, t.node,
                   CASE WHEN s.node IS NULL THEN coalesce(a, '') WHEN t.node IS NULL THEN coalesce(b, '') END,
                   CASE WHEN s.node IS NULL THEN NOT filled OR (remark AND ({ends[0]} = 0 OR t.node IS NULL)) END
            FROM (SELECT {source} AS a, {target} AS b, {filled} AS filled, {comment} AS remark FROM {table.relation()})
            LEFT JOIN {nodes.ids} AS s ON a = s.id LEFT JOIN {nodes.ids} AS t ON b = t.id
        """
        for batch in table.database.batches(query, BATCH):
            skipped = pc.sum(batch[3]).as_py() or 0
            counts["rows"], counts["skipped"] = counts["rows"] + len(batch) - skipped, counts["skipped"] + skipped
            if batch[2].null_count < len(batch):
                dangling = batch[2].filter(pc.invert(batch[3].fill_null(False))).drop_null()
                counts["dangling"] += len(dangling)
                unknown.update(dangling[: max(0, REMEMBERED - len(unknown))].to_pylist())
                batch = batch.filter(batch[2].is_null())
            if drop_dangling or not unknown:
                sorter.add(batch[0].to_numpy(), batch[1].to_numpy())
    table.database.connection.execute("SET preserve_insertion_order = true")

    if unknown and (not drop_dangling or counts["dangling"] == counts["rows"]):
        place, cells = table.where(ends, lambda _, cells: not unknown.isdisjoint(cells))
        value = next((cell for cell in cells if cell in unknown), min(unknown))
        fix = (
            "Check --id, --src and --dst."
            if counts["dangling"] == counts["rows"]
            else "--drop-dangling leaves them out."
        )
        raise InputError(
            f"{place}: {shown(value)} is not an id in {nodes.table.label}. Edges with an unknown node: "
            f"{counts['dangling']:,} of {counts['rows']:,}. {fix}"
        )
    return counts
