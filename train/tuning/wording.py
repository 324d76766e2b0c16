"""Trials in words."""

from sagehop.runtime.disk.manifest import Json
from sagehop.train.spelling import as_typed, format_score
from sagehop.train.tuning.record import Record, State, Trial

SHOWN_TRIALS = 5


def trial_line(trial: Trial, record: Record) -> str:
    score = "no score" if trial.valid is None else f"valid {format_score(trial.valid)}"
    is_best = record.best is not None and record.best.trial == trial.number
    parts = [
        f"trial {trial.number:<3} {score:<12}{'*' if is_best else ' '} {trial.state:<10}",
        f"{trial.epochs:>4} epochs {trial.seconds:>6.1f} s",
        describe(trial.settings),
    ]
    if trial.failure:
        parts.append(f"({trial.failure})")
    return "  ".join(parts)


def describe(settings: Json) -> str:
    fanouts = settings["fanouts"]
    neighbours = "all neighbours" if set(fanouts) == {-1} else f"fanouts {as_typed(fanouts)}"
    residual = ", residual" if settings["residual"] else ""
    of_input = f", input dropout {settings['input_dropout']:g}" if settings["input_dropout"] else ""
    return (
        f"{len(fanouts)} x {settings['hidden']}, {neighbours}, norm {settings['norm']}{residual}, "
        f"dropout {settings['dropout']:g}{of_input}, lr {settings['lr']:g}{_of_links(settings)}"
    )


def _of_links(settings: Json) -> str:
    if "temperature" not in settings:
        return ""
    ids = f", ids {settings['id_embeddings']} wide" if "id_embeddings" in settings else ""
    return (
        f", temperature {settings['temperature']:g}, {settings['negatives']} negatives, "
        f"batch {settings['batch_size']}{ids}"
    )


def outcome(record: Record) -> list[str]:
    """The best few trials, and how the winner differs from the recipe."""
    ranked = record.ranked()
    lines = [f"Search: {record.in_a_line()}", *(trial_line(trial, record) for trial in ranked[:SHOWN_TRIALS])]
    recipe, winner = record.trials[0], ranked[0]
    if recipe.state == State.UNFINISHED:
        return [
            *lines,
            "The budget ended within the recipe's own run, so nothing else was tried. A larger one goes on.",
        ]
    if winner is recipe:
        return [*lines, "No trial beat the recipe."]
    changes = [
        f"{name} {as_typed(value)}, not {as_typed(recipe.settings[name])}"
        for name, value in winner.settings.items()
        if value != recipe.settings[name]
    ]
    recipes_score = "failed" if recipe.valid is None else f"has valid {format_score(recipe.valid)}"
    lines.append(f"Against the recipe, which {recipes_score}: {'; '.join(changes)}.")
    if winner.state == State.UNFINISHED:
        lines.append("The budget ended while the best trial was still training. A larger one goes on with it.")
    return lines
