"""Bringing run folders and models of format 1 up to today's, in memory. No other file knows of earlier formats.

Format 2 adds the user's own layers and loss. Over its life, format 1 gained fields that its first files lack. Before
it had `sampled_sums`, a sum over sampled neighbours was not scaled to estimate the sum over all.
"""

import json

from sagehop.runtime.disk.manifest import Json
from sagehop.train.config import Config

UNSCALED_RUN = "sampled sums that an earlier sagehop did not scale, so its exact scores may be far off"
UNSCALED_MODEL = (
    "was trained by an earlier sagehop, which did not scale sampled sums. Unless its fanouts took every neighbour, "
    "its outputs are those of far larger sums than it ever saw: train it again."
)


def upgraded_manifest(manifest: Json) -> Json:
    """A run's. If no run of today could go on from it, `obsolete` says what it has."""
    settings = {**Config().identity(), **manifest["settings"]}  # a setting that came later had its default
    if manifest["version"] > 1:
        return {**manifest, "settings": settings}
    is_unscaled = _samples_sums(settings) and "sampled_sums" not in settings
    return {**manifest, "settings": settings, "own_code": {}, "obsolete": UNSCALED_RUN if is_unscaled else None}


def upgraded_metadata(metadata: dict[str, str]) -> dict[str, str]:
    """A model's. If its outputs cannot be trusted, `warning` says why, in words that follow the file's name."""
    if int(metadata["sagehop_format"]) > 1:
        return metadata
    arguments = json.loads(metadata["arguments"])
    classes = "binary" if arguments["out_channels"] == 2 else "multi-class"
    upgraded = {"aggr": arguments["aggr"], "outputs": json.dumps({"task": classes}), **metadata}
    if upgraded["aggr"] == "sum" and "sampled_sums" not in metadata:
        upgraded["warning"] = UNSCALED_MODEL
    return upgraded


def settings_in_name(config: Config) -> Json:
    """Those whose hash names a run's folder, such that every run is found under the name that it was first given.

    Defaults stay out, so that a new setting moves no run. The metric's was accuracy. Scaled sums get a folder apart.
    """
    settings = config.identity()
    defaults = Config(metric="accuracy").identity()
    changed = {name: value for name, value in settings.items() if value != defaults[name]}
    return {**changed, "sampled_sums": "scaled"} if _samples_sums(settings) else changed


def _samples_sums(settings: Json) -> bool:
    fanouts = settings["fanouts"]
    return settings["aggr"] == "sum" and isinstance(fanouts, list) and any(fanout != -1 for fanout in fanouts)
