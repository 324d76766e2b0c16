"""An import's audit, as text."""

from sagehop.runtime.disk.manifest import Json

SHOWN = 40  # columns and classes; `sagehop info --json` has them all
KINDS = {
    "number": "a number, standardised",
    "boolean": "0 or 1",
    "category": "a category, one-hot",
    "tokens": "a list of tokens, multi-hot",
    "embedding": "a list of numbers, as given",
    "file": "as given",
    "degree": "made from degree, as no column gave a feature",
}


class Audit(Json):
    """A dict of plain JSON that prints as `render` writes it. `dict(audit)` prints as data."""

    def __repr__(self) -> str:
        return render(self)


def render(audit: Json) -> str:
    lines = _lines_of_several_types(audit) if "node_types" in audit else _lines_of_one_type(audit)
    return "\n".join(lines + _lines_on_links(audit))


def _lines_of_one_type(audit: Json) -> list[str]:
    return [
        _nodes_line("Nodes", audit),
        *_edge_lines("Edges", audit["edges"]),
        *_feature_file_lines(audit.get("feature_file")),
        *_lines_on_labels(audit),
        *_feature_lines(audit),
        *_warnings(audit, where=""),
        *_warnings_on_the_split(audit["split"]),
    ]


def _lines_of_several_types(audit: Json) -> list[str]:
    lines = []
    warnings = []
    for name, part in audit["node_types"].items():
        lines.append(_nodes_line(f"Nodes {name!r}", part) + _clause(part["isolated_nodes"], "isolated"))
        lines += [f"  {line}" for line in (*_feature_file_lines(part.get("feature_file")), *_feature_lines(part))]
        warnings += _warnings(part, where=f" of {name!r}")
    for name, edges in audit["edge_types"].items():
        heading = f"Edges {name!r}"
        lines += [_link_line(heading, edges)] if "link" in edges else _edge_lines(heading, edges)
    return [*lines, *_lines_on_labels(audit), *warnings, *_warnings_on_the_split(audit["split"])]


def _lines_on_labels(audit: Json) -> list[str]:
    if "label" not in audit:
        return []
    label = audit["label"]
    labelled = audit["node_types"][label["nodes"]] if "node_types" in audit else audit
    return _label_lines(label, labelled["nodes"]) + _split_lines(audit["split"])


def _lines_on_links(audit: Json) -> list[str]:
    """They come last, where a user who forgot the label will see them."""
    if "label" in audit:
        return []
    edge_types = audit["edge_types"].values() if "edge_types" in audit else [audit["edges"]]
    is_given = any("split" in edges for edges in edge_types)
    how = "that of the edges" if is_given else "training will hold out some edges, as --edge-split names no column"
    lines = [f"Split: {how}", *_period_lines(audit["split"])]
    lines.append("Task: links. There is no label, so training will learn to predict edges.")
    parts = audit.get("node_types", {"": audit}).values()
    if any(part["features"] or part["left_out"] for part in parts):
        lines.append("  To predict a column of the nodes instead, name it with --label, or in a schema's [labels].")
        lines.append("  A feature that was computed from all the edges gives the held-out ones away: see --exclude.")
    else:
        lines.append("  To predict a column of the nodes instead, give their table, and name it with --label.")
    return lines


def _nodes_line(heading: str, part: Json) -> str:
    nodes = part["nodes"]
    if nodes["source"] is None:
        return f"{heading}: {nodes['rows']:,} that the edges name, with no table{_clause(nodes['added'], 'more added')}"
    sources = "the edges and the feature file" if "feature_file" in part else "the edges"
    added = _clause(nodes.get("added", 0), f"more added from {sources}")
    ids = "numbered from 1" if nodes["id"] is None else f"with the id in {nodes['id']!r}"
    return f"{heading}: {_rows_read(nodes)}, {ids}{_column_of('time', nodes)}{added}"


def _edge_lines(heading: str, edges: Json) -> list[str]:
    heading += f": {_rows_read(edges)}, from {edges['src']!r} to {edges['dst']!r}"
    heading += _column_of("weight", edges) + _column_of("time", edges)
    if not edges["header"]:
        heading += "; no header, so its first row is an edge too"
    direction = "directed" if edges["directed"] else "undirected"
    repeats = f"{edges['repeated']:,} repeats {'added up' if 'weight' in edges else 'merged'}"
    if "time" in edges:
        repeats = "each row an event"
    lines = [heading, f"  {edges['kept']:,} {direction} edges kept, {repeats}, {edges['dangling']:,} dangling dropped"]
    if edges.get("listed_both_ways"):
        lines.append(f"  {edges['listed_both_ways']:,} pairs are listed both ways, and weigh the sum of both")
    if "self_loops" in edges:
        isolated = f", {edges['isolated_nodes']:,} isolated nodes" if "isolated_nodes" in edges else ""
        lines.append(f"  {edges['self_loops']:,} self-loops kept{isolated}")
    return lines + _edge_split_lines(edges.get("split")) + _unused_lines(edges)


def _edge_split_lines(split: Json | None) -> list[str]:
    if split is None:
        return []
    guess = f", taken as their split {split['guess']}" if split["guess"] else ""
    lines = [f"  {_sizes(split)} rows in {_quoted(split['columns'])}{guess}"]
    if not split["valid"]:
        lines.append("  none is valid, so training will validate on some of the training edges")
    return lines


def _link_line(heading: str, link: Json) -> str:
    others = _clause(link["empty"], "empty cells") + _clause(link["dangling"], "dangling dropped")
    return f"{heading}: {link['kept']:,} links in {link['link']!r}{others}"


def _unused_lines(table: Json) -> list[str]:
    return [f"  not used: {_quoted(table['unused'][:SHOWN])}"] if table["unused"] else []


def _column_of(role: str, table: Json) -> str:
    return f", the {role} in {table[role]!r}" if role in table else ""


def _feature_file_lines(file: Json | None) -> list[str]:
    if file is None:
        return []
    dangling = _clause(file["dangling"], "that are no node dropped")
    return [f"Feature file: {file['keys']:,} keys of {file['source']}{dangling}"]


def _label_lines(label: Json, nodes: Json) -> list[str]:
    columns = _quoted(label["columns"]) or "none given"
    on = f" on {label['nodes']!r}" if "nodes" in label else ""
    count = label.get("rows", nodes["rows"] + nodes.get("added", 0))
    unlabelled = f"{label['unlabelled']:,} {'rows' if 'rows' in label else 'nodes'} unlabelled"
    unseen = _clause(label["unseen"], "labels that training never saw left out")
    lines = [f"Label: {columns}{on}, {label['task']}{_column_of('time', label)}, {unlabelled}{unseen}"]
    table = label.get("table")
    if table:
        dangling = _clause(table["dangling"], "dangling dropped")
        lines += [f"  {_rows_read(table)}, with the id in {table['id']!r}{dangling}", *_unused_lines(table)]
    if "classes" in label:
        lines += _shortened(_class_lines(label, num_labelled=count - label["unlabelled"]))
    elif "mean" in label:
        lines.append(f"  mean {label['mean']:.6g}, deviation {label['deviation']:.6g}")
    return lines


def _class_lines(label: Json, num_labelled: int) -> list[str]:
    lines = []
    for name, count in label["classes"]:
        line = f"  {name!r}: {count:,} ({count / max(1, num_labelled):.1%})"
        if name == label.get("positive"):
            line += ", the positive class"
        lines.append(line)
    return lines


def _split_lines(split: Json) -> list[str]:
    return [f"Split: {_sizes(split)}; {split['method']}", *_period_lines(split)]


def _sizes(split: Json) -> str:
    return f"{split['train']:,} train, {split['valid']:,} valid, {split['test']:,} test"


def _period_lines(split: Json) -> list[str]:
    if "training_period" not in split:
        return []
    return [f"  the training period ends with {split['training_period']}, and alone decides the encoding"]


def _feature_lines(part: Json) -> list[str]:
    features = part["features"]
    dates = [f"  {each['column']!r}: a date{_clause(each['missing'], 'missing')}" for each in part.get("dates", ())]
    return [
        f"Features: {sum(feature['width'] for feature in features):,}",
        *_shortened([_feature_line(feature) for feature in features] + dates),
        *_shortened([f"  {name!r}: left out, as {reason}" for name, reason in part["left_out"].items()]),
    ]


def _feature_line(feature: Json) -> str:
    missing = _clause(feature["missing"], "missing")
    unseen = _clause(feature["unseen"], "values that training never saw")
    return f"  {_name_of(feature)}: {KINDS[feature['kind']]}, {feature['width']:,} wide{missing}{unseen}"


def _warnings(part: Json, where: str) -> list[str]:
    lines = []
    if odd := part["nodes"].get("odd_ids"):
        lines.append(
            f"WARNING: the ids{where} are integers but for {odd['count']:,}, such as {odd['first']}. If those are no "
            "nodes, remove their rows."
        )
    for feature in [*part["features"], *part.get("dates", ())]:
        name = _name_of(feature) + where
        if feature.get("gives_label_away"):
            lines.append(f"WARNING: {name} predicts the label almost perfectly. If it leaks, see --exclude.")
        if "shift" in feature:
            lines.append(f"WARNING: {name} has shifted: {feature['shift']}.")
    return lines


def _warnings_on_the_split(split: Json) -> list[str]:
    late = split.get("late_training_rows")
    if not late:
        return []
    return [f"WARNING: {late:,} training labels are later than some that validate or test, which flatters the scores."]


def _rows_read(table: Json) -> str:
    text = f"{table['rows']:,} rows of {table['source']}"
    if table["parts"] > 1:
        text += f" in {table['parts']:,} parts"
    return text + _clause(table["skipped"], "title, empty or comment lines skipped")


def _name_of(feature: Json) -> str:
    if feature["column"]:
        return repr(feature["column"])
    return "the degree" if feature["kind"] == "degree" else "the file"


def _quoted(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _clause(count: int, text: str) -> str:
    """To add to a sentence. It is empty for a count of zero."""
    return f", {count:,} {text}" if count else ""


def _shortened(lines: list[str]) -> list[str]:
    if len(lines) <= SHOWN:
        return lines
    return [*lines[:SHOWN], f"  and {len(lines) - SHOWN:,} more"]
