"""`sagehop tune`."""

import time
import tomllib
from pathlib import Path
from typing import Annotated

import typer

from sagehop.cli.jobs import importing, print_scores, resumable
from sagehop.cli.progress import step_bar
from sagehop.cli.settings import HELP, RECIPE_HELP, with_setting_flags
from sagehop.train import Config

BUDGET_HELP = "The time for the whole search, which then finishes with the best run so far."
OUT_HELP = "The folder, which becomes the best run's; else runs/<dataset>-tuned-<hash>."


@with_setting_flags
def tune(
    dataset: Annotated[str | None, typer.Argument(help=f"{HELP['dataset']}  [default: demo]")] = None,
    time_budget: Annotated[float | None, typer.Option(help=BUDGET_HELP, metavar="SECONDS")] = None,
    trials: Annotated[int | None, typer.Option(help="The most trials.", metavar="N")] = None,
    out: Annotated[Path | None, typer.Option(help=OUT_HELP)] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings to hold fixed.")] = None,
    recipe: Annotated[str | None, typer.Option(help=RECIPE_HELP, metavar="NAME")] = None,
    **flags: object,
) -> None:
    """Search for better settings, and leave the best as an ordinary run.

    It searches depth, width, dropout, norm, fanouts and learning rate, on the validation nodes alone. The first trial
    is the dataset's recipe. A setting that is given stays fixed.

    For links it searches the temperature, the negatives, the batch size, input dropout and the learned ids' width too,
    and no norm.
    """
    started = time.monotonic()
    from sagehop.train.tuning.request import Request

    flags |= {"time_budget": time_budget, "out": out, "recipe": recipe}
    given = {name: value for name, value in flags.items() if value is not None}
    settings = Config.resolve(dataset, config, **given)
    in_file = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
    request = Request.checked(settings, [*given, *in_file], trials)

    with resumable() as stopper:
        with importing(stopper):
            from sagehop.graph import load_dataset
            from sagehop.train.tuning import wording
            from sagehop.train.tuning.record import Record
            from sagehop.train.tuning.trial import Fitter
            from sagehop.train.tuning.tuning import carry_out
        graph = load_dataset(str(settings.dataset), settings.data_root)
        with step_bar(wanted=True) as on_step:
            result = carry_out(request, Fitter(graph), started, on_step)
    print(*wording.outcome(Record.read(result.folder)), sep="\n")
    print_scores(result)
