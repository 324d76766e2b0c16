"""The command line. A command imports torch only once it runs, so that `--help` is quick."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Annotated

import typer

import sagehop
from sagehop.cli.bench import bench
from sagehop.cli.evaluate import evaluate
from sagehop.cli.graphs import generate
from sagehop.cli.importing import ImportCommand, import_
from sagehop.cli.info import info
from sagehop.cli.machine import doctor, gpu_check
from sagehop.cli.predict import predict
from sagehop.cli.scaling import diff, scaling
from sagehop.cli.schema import schema
from sagehop.cli.train import train
from sagehop.cli.tune import tune
from sagehop.runtime.errors import RankLostError, SagehopError

# Rich's help and tracebacks would double the start-up time.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("import", cls=ImportCommand)(import_)
for command in (schema, train, evaluate, tune, predict, generate, info, doctor, gpu_check):
    app.command()(command)

benchmarks = typer.Typer(callback=bench, invoke_without_command=True, rich_markup_mode=None)
benchmarks.command()(scaling)
benchmarks.command()(diff)
app.add_typer(benchmarks, name="bench")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sagehop {sagehop.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Fast GraphSAGE training on large graphs."""


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exit, so that half-written files are removed on the way out.

    With no handler they would end the process at once, or be ignored if it is a container's first process.
    """

    def terminate(number: int, _: FrameType | None) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a hang-up may follow, and must not cut the removal short
        sys.exit(128 + number)

    def hang_up(number: int, frame: FrameType | None) -> None:
        on_sigterm = signal.getsignal(signal.SIGTERM)  # `train` puts its own handler there, which saves first
        if callable(on_sigterm):
            on_sigterm(number, frame)

    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    signal.signal(signal.SIGTERM, terminate)
    if before[signal.SIGHUP] != signal.SIG_IGN:  # nohup ignores it, and it stays ignored
        signal.signal(signal.SIGHUP, hang_up)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def main() -> None:
    try:
        with _exiting_on_signals():
            app(prog_name="sagehop")
    except (SagehopError, RankLostError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
