"""`sagehop train`."""

from pathlib import Path
from typing import Annotated

import typer

from sagehop.cli.jobs import importing, print_scores, resumable
from sagehop.cli.progress import is_first_rank, log_lines, step_bar
from sagehop.cli.settings import HELP, RECIPE_HELP, with_setting_flags
from sagehop.train import Config


@with_setting_flags
def train(
    dataset: Annotated[str | None, typer.Argument(help=f"{HELP['dataset']}  [default: demo]")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    recipe: Annotated[str | None, typer.Option(help=RECIPE_HELP, metavar="NAME")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, and print what the job would need.")] = False,
    **flags: object,
) -> None:
    """Train GraphSAGE, and print its exact scores.

    Flags override the config file, which overrides the dataset's recipe, which overrides the defaults below.
    """
    given = {name: value for name, value in {**flags, "recipe": recipe}.items() if value is not None}
    settings = Config.resolve(dataset, config, **given)
    if dry_run:
        _print_needs(settings)
        return
    first_rank = is_first_rank(settings.distributed)
    with resumable(settings.time_budget, prints=first_rank) as stopper:
        with importing(stopper):
            from sagehop.graph import load_dataset
            from sagehop.train import fit
        graph = load_dataset(str(settings.dataset), settings.data_root)
        with step_bar(wanted=first_rank) as on_step:
            result = fit(graph, settings, on_step=on_step)
    if first_rank:
        print_scores(result)


def _print_needs(settings: Config) -> None:
    """Print the settings as TOML, and below them what the job needs as comments, so that all is valid as --config."""
    from sagehop.graph import load_dataset
    from sagehop.train.dry_run import dry_run

    with log_lines():
        graph = load_dataset(str(settings.dataset), settings.data_root, mmap=True)
        sizing = dry_run(graph, settings)
    print(sizing.config.to_toml())
    for note in sizing.notes:
        for line in note.splitlines():
            print(f"# {line}")
