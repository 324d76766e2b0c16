"""`Config`'s fields as flags and as the manual's tables."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated

import typer

from sagehop.train import Config
from sagehop.train.recipes import RECIPES
from sagehop.train.spelling import as_typed

HELP = {field.name: field.metadata["help"] for field in dataclasses.fields(Config)}
RECIPE_HELP = f"The settings to start from, in place of the dataset's own: {', '.join(RECIPES)}."
THRESHOLD_HELP = (
    "In place of the run's: a probability, or macro-f1, precision=0.9 or recall=0.8 on the graph's validation nodes."
)


def with_setting_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**flags` by a flag for each setting that it lacks. One not given arrives as None."""
    declared = inspect.signature(command).parameters.values()
    own = [parameter for parameter in declared if parameter.kind != parameter.VAR_KEYWORD]
    taken = {parameter.name for parameter in own}
    parameters = own + [_flag(field) for field in dataclasses.fields(Config) if field.name not in taken]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def reference_table() -> str:
    """The table of settings in docs/settings.md."""
    lines = ["| Setting | Default | Meaning |", "| --- | --- | --- |"]
    for field in dataclasses.fields(Config):
        meaning = HELP[field.name].replace("<", r"\<")  # or Markdown would take it for a tag
        if field.metadata["choices"]:
            meaning += f" One of {', '.join(field.metadata['choices'])}."
        lines.append(f"| `{field.name}` | {as_typed(field.default)} | {meaning} |")
    return "\n".join(lines) + "\n"


def recipe_table() -> str:
    """The table of recipes in docs/settings.md."""
    lines = ["| Recipe | What differs from the defaults |", "| --- | --- |"]
    for recipe_name, recipe in RECIPES.items():
        flags = " ".join(_as_flag(name, value) for name, value in recipe.items() if value != getattr(Config, name))
        differences = f"`{flags}`" if flags else "Nothing"
        lines.append(f"| `{recipe_name}` | {differences} |")
    return "\n".join(lines) + "\n"


def _flag(field: dataclasses.Field[object]) -> inspect.Parameter:
    """The parameter from which Typer makes a setting's flag. All but numbers and switches reach `Config` as text."""
    kind = field.type if field.type in (int, float, bool) else str
    help_text = HELP[field.name]
    if field.default is not None:
        help_text += f"  [default: {as_typed(field.default)}]"
    option = typer.Option(help=help_text, metavar=_metavar(field), show_default=False)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _metavar(field: dataclasses.Field[object]) -> str | None:
    """What stands for a flag's value in the help."""
    if field.metadata["choices"]:
        return "|".join(field.metadata["choices"])
    if field.name == "fanouts":
        return "N,N,..."
    if field.name == "edge_fanouts":
        return "NAME=N,N;..."
    if field.name == "edge_type":
        return "NAME"
    if field.name == "threshold":
        return "RULE"
    if field.type is bool:
        return None
    if field.type is int:
        return "N"
    return "X" if field.type is float else "PATH"


def _as_flag(name: str, value: object) -> str:
    flag = "--" + name.replace("_", "-")
    return flag if value is True else f"{flag} {as_typed(value)}"
