"""`Config`'s fields as flags and as the manual's tables."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sagehop.train import Config
from sagehop.train.recipes import RECIPES

HELP = {field.name: field.metadata["help"] for field in dataclasses.fields(Config)}


def with_setting_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**flags` by a flag for each setting that it lacks. One not given arrives as None."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    taken = {parameter.name for parameter in own}
    parameters = own + [_flag(field) for field in dataclasses.fields(Config) if field.name not in taken]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _typed(value: Any) -> str:
    """A value as one would type it."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else "" if value is None else str(value).lower()


def _flag(field: dataclasses.Field[Any]) -> inspect.Parameter:
    kind: Any = field.type if field.type in (int, float, bool) else str
    shapes = {int: "N", float: "X", bool: None, str: "N,N,..." if field.name == "fanouts" else "PATH"}
    default = f"  [default: {_typed(field.default)}]" if field.default is not None else ""
    option = typer.Option(
        help=HELP[field.name] + default, metavar="|".join(field.metadata["choices"]) or shapes[kind], show_default=False
    )
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def reference_table() -> str:
    """The first table in docs/settings.md."""
    lines = ["| Setting | Default | OutputSpec |", "| --- | --- | --- |"]
    for field in dataclasses.fields(Config):
        choices = f" One of {', '.join(field.metadata['choices'])}." if field.metadata["choices"] else ""
        lines.append(f"| `{field.name}` | {_typed(field.default)} | {HELP[field.name]}{choices} |".replace("<", r"\<"))
    return "\n".join(lines) + "\n"


def recipe_table() -> str:
    """The second."""
    lines = ["| Dataset | What differs from the defaults |", "| --- | --- |"]
    for name, recipe in RECIPES.items():
        flags = " ".join(f"--{key.replace('_', '-')} {_typed(value)}" for key, value in recipe.items()).replace(
            " true", ""
        )
        lines.append(f"| `{name}` | {f'`{flags}`' if flags else 'Nothing'} |")
    return "\n".join(lines) + "\n"
