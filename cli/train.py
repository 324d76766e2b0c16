"""`sagehop train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sagehop.cli.progress import log_lines, step_bar
from sagehop.cli.settings import HELP, with_setting_flags
from sagehop.train import Config


@with_setting_flags
def train(
    dataset: Annotated[str | None, typer.Argument(help=f"{HELP['dataset']}  [default: demo]")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    **flags: Any,
) -> None:
    """Train GraphSAGE, and print its exact scores.

    Flags override the config file, which overrides the dataset's recipe, which overrides the defaults below.
    """
    settings = Config.resolve(dataset, config, **{name: value for name, value in flags.items() if value is not None})
    from sagehop.graph import load_dataset

    with log_lines():
        graph = load_dataset(str(settings.dataset), settings.data_root)
    from sagehop.train import fit

    with log_lines(), step_bar() as on_step:
        result = fit(graph, settings, on_step=on_step)
    test = "" if result.test is None else f", test {result.test:.4f}"
    print(f"{result.metric}: valid {result.valid:.4f}{test} (epoch {result.best_epoch})\nRun folder: {result.folder}")
