"""The command line. A command imports torch only once it runs, so that `--help` is quick."""

import signal
import sys
from typing import Annotated

import typer

import sagehop
from sagehop.cli.bench import bench
from sagehop.cli.data import import_, predict
from sagehop.cli.graphs import generate, info
from sagehop.cli.machine import doctor, gpu_check
from sagehop.cli.scaling import diff, scaling
from sagehop.cli.train import train
from sagehop.runtime.errors import RankLostError, SagehopError

# Rich's help and tracebacks would double the start-up time.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("import")(import_)
for command in (train, predict, generate, info, doctor, gpu_check):
    app.command()(command)
benchmarks = typer.Typer(callback=bench, invoke_without_command=True, rich_markup_mode=None)
for benchmark in (scaling, diff):
    benchmarks.command()(benchmark)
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


def main() -> None:
    # A container's first process would ignore it, and an exit removes half-written files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="sagehop")
    except (SagehopError, RankLostError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SagehopError) else 1)
    finally:
        signal.signal(signal.SIGTERM, before)
