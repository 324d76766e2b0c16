"""The small JSON file that says what a folder of ours is, and in which format version."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagehop.runtime.disk.files import atomic
from sagehop.runtime.errors import InputError

Json = dict[str, Any]  # a JSON object


@dataclass(frozen=True)
class Manifest:
    """One kind of folder: its name in messages, its manifest's file name, and the version we write."""

    kind: str
    file: str
    version: int

    def write(self, folder: Path, **fields: object) -> None:
        content = {"format": f"sagehop {self.kind}", "version": self.version, **fields}
        with atomic(folder / self.file) as draft:
            draft.write_text(json.dumps(content, indent=2) + "\n")

    def read(self, folder: Path, **required: type) -> Json:
        """The manifest's content, which has a value of the given type for each key in `required`."""
        try:
            content = json.loads((folder / self.file).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{folder} is not a sagehop {self.kind}: it has no {self.file}.") from None
        except (OSError, ValueError) as error:
            raise InputError(f"{folder / self.file} is cut off or unreadable: {error}") from error
        if not isinstance(content, dict) or content.get("format") != f"sagehop {self.kind}":
            raise InputError(f"{folder} is not a sagehop {self.kind}: its {self.file} is not ours.")
        if isinstance(content.get("version"), int) and content["version"] > self.version:
            raise InputError(
                f"{folder} has the newer {self.kind} format {content['version']}, and this sagehop reads "
                f"up to {self.version}. Upgrade sagehop."
            )
        for key, kind in {"version": int, **required}.items():
            if not isinstance(content.get(key), kind):
                raise InputError(f"{folder / self.file} is damaged: it has no valid '{key}'.")
        return content


# They stand here so that settings can follow a store's recipe before torch is imported.
STORE = Manifest("store", "graph.json", version=6)
ENCODING = Manifest("encoding", "encoding.json", version=4)
PLAIN_RECIPE = "plain"  # that of a store which names none
