"""The report's file."""

import os
from collections.abc import Sequence
from pathlib import Path

from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic, is_writable
from sagehop.train.evaluation import markup
from sagehop.train.evaluation.markup import element
from sagehop.train.evaluation.result import Evaluation
from sagehop.train.evaluation.sections import Section

FILE = "report.html"
COMMAND = "sagehop evaluate"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2024; background: #fff; max-width: 56rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin-bottom: 0 } h2 { font-size: 1.15rem; margin: 2.2rem 0 .3rem }
section { overflow-x: auto } img { width: 100%; margin-top: .6rem }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; margin: .8rem 0 }
td, th { padding: .25rem .7rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #dde1e5 }
th { white-space: normal; overflow-wrap: normal; vertical-align: bottom }
td:first-child, th:first-child { text-align: left; padding-left: 0 }
bdi { display: inline-block; max-inline-size: 18rem; overflow: hidden; text-overflow: ellipsis; white-space: nowrap;
  vertical-align: bottom }
.quiet, .notes { color: #59626b; font-size: 14px } .quiet { margin: .2rem 0 } .notes { padding-left: 1.1rem }
.headline { font-size: 1.15rem }
.verdict { background: #eef5fa; border-left: 4px solid #0072b2; padding: .6rem .9rem }
.legend { margin: .2rem 0; text-align: center; font-size: 14px } .legend span { margin: 0 .6rem; white-space: nowrap }
.legend i { display: inline-block; width: 1.1rem; height: .25rem; margin-right: .35rem; vertical-align: middle }
.matrix td + td { text-align: center; border: 1px solid #fff } .matrix th + th { text-align: center }
.crowded td, .crowded th { font-size: 12px; padding: .2rem .25rem }
.crowded bdi { max-inline-size: 8rem } .crowded th bdi { writing-mode: vertical-rl; rotate: 180deg }
"""


def check_path(path: Path) -> None:
    """Refuse a path that cannot be written, or where writing would replace anything but an earlier report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must end in .html, not {path.name!r}.")
    if os.path.lexists(path) and not _is_a_report(path):
        raise InputError(f"{path} exists and is not a report of ours, so it is not overwritten. Choose another --out.")


def require_writable(path: Path) -> None:
    """It makes the file's folder."""
    if not is_writable(path.parent):
        raise InputError(f"Cannot write a report in {path.parent}. Choose another --out.")


def write(evaluation: Evaluation, graph_name: str, sections: Sequence[Section]) -> None:
    title = f"Evaluation of {evaluation.run.resolve().name}"
    parts = [
        element("h1", title),
        element("p", f"Run: {evaluation.run}", class_="quiet"),
        element("p", f"Graph: {graph_name}", class_="quiet"),
        element("section", evaluation.summary()),
    ]
    for section in sections:
        explanation = element("p", section.explanation, class_="quiet")
        parts.append(element("section", element("h2", section.title), explanation, *section.content))
    check_path(evaluation.report)  # again, as the work may have taken minutes
    with atomic(evaluation.report) as draft:
        draft.write_text(markup.document(COMMAND, title, STYLE, parts), encoding="utf-8")


def _is_a_report(path: Path) -> bool:
    """Or an empty file, such as `mktemp` makes."""
    opening = markup.opening(COMMAND).encode()
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(len(opening)) in (opening, b"")
