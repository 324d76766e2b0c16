"""`sagehop train`."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from sagehop.cli.progress import is_first_rank, log_lines, step_bar
from sagehop.cli.settings import HELP, with_setting_flags
from sagehop.runtime.errors import RESUMABLE
from sagehop.train import Config


@with_setting_flags
def train(
    dataset: Annotated[str | None, typer.Argument(help=f"{HELP['dataset']}  [default: demo]")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, and print what the job would need.")] = False,
    **flags: Any,
) -> None:
    """Train GraphSAGE, and print its exact scores.

    Flags override the config file, which overrides the dataset's recipe, which overrides the defaults below.
    """
    settings = Config.resolve(dataset, config, **{name: value for name, value in flags.items() if value is not None})
    if dry_run:
        return _print_needs(settings)
    from sagehop.runtime.stopping import Stopped, stopping

    leads = is_first_rank(settings.distributed)
    try:
        with stopping(settings.time_budget, every_signal=True) as stopper, log_lines(leads):
            with stopper.abrupt(), _uncollected():
                from sagehop.graph import load_dataset
                from sagehop.train import fit
                from sagehop.train.metrics import format_score
            graph = load_dataset(str(settings.dataset), settings.data_root)
            with step_bar(leads) as on_step:
                result = fit(graph, settings, on_step=on_step)
    except Stopped as stop:
        if leads:
            with suppress(OSError):  # after a hang-up there is no terminal to tell
                print(stop.advice(), file=sys.stderr)
        raise typer.Exit(RESUMABLE) from None
    if not leads:
        return
    test = "" if result.test is None else f", test {format_score(result.test)}"
    print(f"{result.metric}: valid {format_score(result.valid)}{test} (epoch {result.best_epoch})")
    print(f"Run folder: {result.folder}")


@contextmanager
def _uncollected() -> Iterator[None]:
    """For imports. The collector would search their million objects again and again, and find no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # or Triton would report its own objects as leaks
        gc.enable()


def _print_needs(settings: Config) -> None:
    """As comments below the settings, so that the whole is valid as --config."""
    from sagehop.graph import load_dataset
    from sagehop.train.sizing import dry_run

    with log_lines():
        sizing = dry_run(load_dataset(str(settings.dataset), settings.data_root, mmap=True), settings)
    print(sizing.config.to_toml(), *(f"# {line}" for note in sizing.notes for line in note.splitlines()), sep="\n")
