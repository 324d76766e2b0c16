"""`sagehop train`."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagehop.cli.progress import is_first_rank, log_lines, step_bar
from sagehop.cli.settings import HELP, RECIPE_HELP, with_setting_flags
from sagehop.runtime.errors import RESUMABLE
from sagehop.train import Config

if TYPE_CHECKING:
    from sagehop.train import Result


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
    from sagehop.runtime.stopping import Stopped, stopping

    first_rank = is_first_rank(settings.distributed)
    try:
        with stopping(settings.time_budget, every_signal=True) as stopper, log_lines(progress=first_rank):
            # These imports take seconds. There is nothing to save yet, so a signal may end them at once.
            with stopper.abrupt(), _without_garbage_collection():
                from sagehop.graph import load_dataset
                from sagehop.train import fit
            graph = load_dataset(str(settings.dataset), settings.data_root)
            with step_bar(wanted=first_rank) as on_step:
                result = fit(graph, settings, on_step=on_step)
    except Stopped as stop:
        if first_rank:
            with suppress(OSError):  # after a hang-up there is no terminal to tell
                print(stop.advice(), file=sys.stderr)
        raise typer.Exit(RESUMABLE) from None
    if first_rank:
        _print_scores(result)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """For imports. The collector would search their million objects again and again, and find no garbage.

    Those objects stay frozen until the process exits, so this suits only a command that owns its process.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # or Triton would report its own objects as leaks
        gc.enable()


def _print_scores(result: "Result") -> None:
    from sagehop.train.tasks.metrics import format_score

    scores = f"valid {format_score(result.valid)}"
    if result.test is not None:
        scores += f", test {format_score(result.test)}"
    print(f"{result.metric}: {scores} (epoch {result.best_epoch})")
    print(f"Run folder: {result.folder}")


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
