"""HTML that needs no other file and runs no script, and users' text that stays text in it and in a terminal."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sagehop.train.spelling import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_NAME = 200


class Html(str):
    """Markup of ours. `escaped` takes any other string as text."""


def escaped(value: object) -> Html:
    return value if isinstance(value, Html) else Html(html.escape(printable(value)))


def element(tag: str, *content: object, **attributes: str) -> Html:
    """Write `class_` for the attribute `class`."""
    written = "".join(f' {name.rstrip("_")}="{escaped(value)}"' for name, value in attributes.items())
    return Html(f"<{tag}{written}>{''.join(map(escaped, content))}</{tag}>")


def name_of(value: object) -> Html:
    """A user's name for something, which cannot turn its neighbours' direction. A style may cut it short."""
    text = str(value)
    short = text if len(text) <= LONGEST_NAME else f"{text[:LONGEST_NAME]}..."
    return element("bdi", short, title=short)


def table(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    head = element("tr", *(element("th", heading) for heading in headings))
    body = [element("tr", *(element("td", cell) for cell in row)) for row in rows]
    return element("table", head, *body)


def picture(figure: "Figure", description: str) -> Html:
    """An image that holds the figure as SVG. The same figure gives the same bytes."""
    import matplotlib

    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": ""}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return Html(f'<img alt="{escaped(description)}" src="{source}">')


def opening(command: str) -> str:
    """How a page that this command writes starts, by which it knows its own."""
    return f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="{command}">'


def document(command: str, title: str, style: str, parts: Iterable[Html]) -> str:
    viewport = '<meta name="viewport" content="width=device-width, initial-scale=1">'
    head = f"{opening(command)}{viewport}{element('title', title)}<style>{style}</style>"
    return "\n".join([head, *map(escaped, parts), "</html>\n"])
