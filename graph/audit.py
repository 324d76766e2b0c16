"""An import's audit, as text."""

from typing import Any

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


def render(audit: dict[str, Any]) -> str:
    nodes, edges, label, split = (audit[key] for key in ("nodes", "edges", "label", "split"))
    kept = f"{edges['kept']:,} {'directed' if edges['directed'] else 'undirected'} edges kept"
    lines = [
        f"Nodes: {_rows(nodes)}, with the id in {nodes['id']!r}"
        + _if(nodes.get("added", 0), "more added from the edges"),
        f"Edges: {_rows(edges)}, from {edges['src']!r} to {edges['dst']!r}"
        + "; no header, so its first row is an edge too" * (not edges["header"]),
        f"  {kept}, {edges['repeated']:,} repeats merged, {edges['dangling']:,} dangling dropped",
        f"  {edges['self_loops']:,} self-loops kept, {edges['isolated_nodes']:,} isolated nodes",
        *([f"  not used: {', '.join(map(repr, edges['unused'][:SHOWN]))}"] if edges["unused"] else []),
        f"Label: {', '.join(map(repr, label['columns'])) or 'none given'}, {label['task']}, "
        f"{label['unlabelled']:,} nodes unlabelled" + _if(label["unseen"], "labels that the run never saw left out"),
        *_balance(label, nodes["rows"] + nodes.get("added", 0) - label["unlabelled"]),
        f"Split: {split['train']:,} train, {split['valid']:,} valid, {split['test']:,} test; {split['method']}",
        f"Features: {sum(item['width'] for item in audit['features']):,}",
        *_some([_feature(item) for item in audit["features"]]),
        *_some([f"  {name!r}: left out, as {reason}" for name, reason in audit["left_out"].items()]),
    ]
    for item in audit["features"]:
        if item["gives_label_away"]:
            lines.append(f"WARNING: {_name(item)} predicts the label almost perfectly. If it leaks, see --exclude.")
        if "shift" in item:
            lines.append(f"WARNING: {_name(item)} has shifted: {item['shift']}.")
    return "\n".join(lines)


def _rows(table: dict[str, Any]) -> str:
    parts = f" in {table['parts']:,} parts" * (table["parts"] > 1)
    return f"{table['rows']:,} rows of {table['source']}{parts}" + _if(
        table["skipped"], "title, empty or comment lines skipped"
    )


def _balance(label: dict[str, Any], labelled: int) -> list[str]:
    if "classes" not in label:
        return [f"  mean {label['mean']:.6g}, deviation {label['deviation']:.6g}"] if "mean" in label else []
    total = max(1, labelled)
    return _some(
        [
            f"  {name!r}: {count:,} ({count / total:.1%})" + ", the positive class" * (name == label.get("positive"))
            for name, count in label["classes"]
        ]
    )


def _name(item: dict[str, Any]) -> str:
    return repr(item["column"]) if item["column"] else f"the {item['kind']}"


def _feature(item: dict[str, Any]) -> str:
    counts = _if(item["missing"], "missing") + _if(item["unseen"], "values that the run never saw")
    return f"  {_name(item)}: {KINDS[item['kind']]}, {item['width']:,} wide{counts}"


def _if(count: int, text: str) -> str:
    return f", {count:,} {text}" if count else ""


def _some(lines: list[str]) -> list[str]:
    return lines[:SHOWN] + [f"  and {len(lines) - SHOWN:,} more"] * (len(lines) > SHOWN)
