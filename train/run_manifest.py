"""A run's `run.json`, which needs no torch to read."""

from pathlib import Path

from sagehop.runtime.disk.manifest import Json, Manifest

MANIFEST = Manifest("run", "run.json", version=2)


def settings_of(folder: Path) -> Json:
    """Those that decide what the run learned, with `epochs`. One that came after it is left out."""
    manifest = MANIFEST.read(folder, settings=dict, epochs=int)
    return {**manifest["settings"], "epochs": manifest["epochs"]}
