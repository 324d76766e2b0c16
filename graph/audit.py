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
    nodes = audit["nodes"]
    lines = [
        _nodes_line(nodes, has_keyed_lists="feature_file" in audit),
        *_edge_lines(audit["edges"]),
        *_feature_file_lines(audit.get("feature_file")),
        *_label_lines(audit["label"], num_nodes=nodes["rows"] + nodes.get("added", 0)),
        _split_line(audit["split"]),
        *_feature_lines(audit["features"], audit["left_out"]),
        *_warnings(audit["features"]),
    ]
    return "\n".join(lines)


def _nodes_line(nodes: Json, has_keyed_lists: bool) -> str:
    sources = "the edges and the feature file" if has_keyed_lists else "the edges"
    added = _clause(nodes.get("added", 0), f"more added from {sources}")
    return f"Nodes: {_rows_read(nodes)}, with the id in {nodes['id']!r}{added}"


def _edge_lines(edges: Json) -> list[str]:
    heading = f"Edges: {_rows_read(edges)}, from {edges['src']!r} to {edges['dst']!r}"
    if not edges["header"]:
        heading += "; no header, so its first row is an edge too"
    direction = "directed" if edges["directed"] else "undirected"
    lines = [
        heading,
        f"  {edges['kept']:,} {direction} edges kept, {edges['repeated']:,} repeats merged, "
        f"{edges['dangling']:,} dangling dropped",
        f"  {edges['self_loops']:,} self-loops kept, {edges['isolated_nodes']:,} isolated nodes",
    ]
    if edges["unused"]:
        lines.append(f"  not used: {_quoted(edges['unused'][:SHOWN])}")
    return lines


def _feature_file_lines(file: Json | None) -> list[str]:
    if file is None:
        return []
    dangling = _clause(file["dangling"], "that are no node dropped")
    return [f"Feature file: {file['keys']:,} keys of {file['source']}{dangling}"]


def _label_lines(label: Json, num_nodes: int) -> list[str]:
    columns = _quoted(label["columns"]) or "none given"
    unseen = _clause(label["unseen"], "labels that the run never saw left out")
    lines = [f"Label: {columns}, {label['task']}, {label['unlabelled']:,} nodes unlabelled{unseen}"]
    if "classes" in label:
        lines += _shortened(_class_lines(label, num_labelled=num_nodes - label["unlabelled"]))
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


def _split_line(split: Json) -> str:
    return f"Split: {split['train']:,} train, {split['valid']:,} valid, {split['test']:,} test; {split['method']}"


def _feature_lines(features: list[Json], left_out: dict[str, str]) -> list[str]:
    return [
        f"Features: {sum(feature['width'] for feature in features):,}",
        *_shortened([_feature_line(feature) for feature in features]),
        *_shortened([f"  {name!r}: left out, as {reason}" for name, reason in left_out.items()]),
    ]


def _feature_line(feature: Json) -> str:
    missing = _clause(feature["missing"], "missing")
    unseen = _clause(feature["unseen"], "values that the run never saw")
    return f"  {_name_of(feature)}: {KINDS[feature['kind']]}, {feature['width']:,} wide{missing}{unseen}"


def _warnings(features: list[Json]) -> list[str]:
    lines = []
    for feature in features:
        name = _name_of(feature)
        if feature["gives_label_away"]:
            lines.append(f"WARNING: {name} predicts the label almost perfectly. If it leaks, see --exclude.")
        if "shift" in feature:
            lines.append(f"WARNING: {name} has shifted: {feature['shift']}.")
    return lines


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
