"""`Config`'s fields as flags."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sagehop.train import Config

HELP = {field.name: field.metadata["help"] for field in dataclasses.fields(Config)}


def with_setting_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**flags` by a flag for each setting that it lacks. One not given arrives as None."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    taken = {parameter.name for parameter in own}
    parameters = own + [_flag(field) for field in dataclasses.fields(Config) if field.name not in taken]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def default_text(field: dataclasses.Field[Any]) -> str:
    """The default as one would type it."""
    value = field.default
    return ",".join(map(str, value)) if isinstance(value, tuple) else "" if value is None else str(value).lower()


def _flag(field: dataclasses.Field[Any]) -> inspect.Parameter:
    kind: Any = field.type if field.type in (int, float, bool) else str
    shapes = {int: "N", float: "X", bool: None, str: "N,N,..." if field.name == "fanouts" else "PATH"}
    default = f"  [default: {default_text(field)}]" if field.default is not None else ""
    option = typer.Option(
        help=HELP[field.name] + default, metavar="|".join(field.metadata["choices"]) or shapes[kind], show_default=False
    )
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def reference_table() -> str:
    """The table in docs/settings.md."""
    lines = ["| Setting | Default | Meaning |", "| --- | --- | --- |"]
    for field in dataclasses.fields(Config):
        choices = f" One of {', '.join(field.metadata['choices'])}." if field.metadata["choices"] else ""
        lines.append(f"| `{field.name}` | {default_text(field)} | {HELP[field.name]}{choices} |".replace("<", r"\<"))
    return "\n".join(lines) + "\n"
