"""The setting `edge_fanouts`, which is text such as `cites=10,5;writes=5,5`. It does not import torch."""

from collections.abc import Mapping

from sagehop.runtime import InputError
from sagehop.runtime.arguments import fanout_list


def parsed(setting: object) -> dict[str, tuple[int, ...]]:
    """From that text, or from a mapping whose keys are names or PyG's (src, name, dst)."""
    if setting is None:
        return {}
    if isinstance(setting, Mapping):
        return {_name(key): fanout_list(fanouts) for key, fanouts in setting.items()}
    found = {}
    for part in filter(str.strip, str(setting).split(";")):
        name, _, numbers = (text.strip() for text in part.rpartition("="))
        try:
            fanouts = [int(word) for word in numbers.split(",")]
        except ValueError:
            name = ""
        if not name or name in found:
            raise InputError(
                f"edge_fanouts must name each edge type once, as in cites=10,5;writes=5,5, not '{setting}'."
            )
        found[name] = fanout_list(fanouts)
    return found


def as_text(setting: object) -> str | None:
    """In one spelling, so that equal settings make one run."""
    parts = [f"{name}={','.join(map(str, fanouts))}" for name, fanouts in sorted(parsed(setting).items())]
    return ";".join(parts) or None


def _name(key: object) -> str:
    return ".".join(key) if isinstance(key, tuple) else str(key)
