"""The arguments of an import, checked, and in the forms that a request has."""

import re
from collections.abc import Iterable, Sequence

from sagehop.graph.encoding import read_encoding
from sagehop.graph.tables.request import Options
from sagehop.graph.tables.schema import Schema
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.limits import free_memory

DEFAULT_MEMORY = 2 * 10**9
LEAST_MEMORY = 100 * 10**6
SIZE = re.compile(r"(?P<number>\d+(?:\.\d+)?) ?(?:(?P<prefix>[KMGT])(?P<binary>I?))?B?")
POWERS = {None: 0, "K": 1, "M": 2, "G": 3, "T": 4}


def options_from(
    decimal: str | None,
    date_order: str | None,
    hash_lines: str | None,
    drop_dangling: bool,
    add_missing_nodes: bool,
    accept_shift: bool,
    seed: int,
    memory: int | str | None,
) -> Options:
    from sagehop.graph.tables.schema_file import DECIMAL_MARKS  # these load Arrow, which training does not need
    from sagehop.graph.tables.times import DATE_ORDERS

    require_choice("--decimal", decimal, DECIMAL_MARKS)
    require_choice("--date-order", date_order, DATE_ORDERS)
    require_choice("--hash-lines", hash_lines, ("comments", "rows"))
    return Options(
        decimal=decimal,
        date_order=date_order,
        hash_lines=hash_lines,
        drop_dangling=drop_dangling,
        add_missing_nodes=add_missing_nodes,
        accept_shift=accept_shift,
        seed=whole(seed, "seed"),
        memory=memory_in_bytes(memory),
    )


def refuse_what_the_run_decides(**arguments: object) -> None:
    for name, given in arguments.items():
        if given is not None:
            raise InputError(f"--{name} cannot go with --like: the run decides it.")


def refuse_without(lacking: str, cure: str, **arguments: object) -> None:
    """For arguments that would have no effect, as another is `lacking`."""
    for name, given in arguments.items():
        if given is not None:
            raise InputError(f"--{name.replace('_', '-')} is for an import with {lacking}. {cure}")


def schema_of(run: PathLike) -> Schema:
    folder = as_path(run)
    if not folder.is_dir():
        raise InputError(f"--like names {folder}, which is not a run's folder.")
    encoding = read_encoding(folder) or {}
    if "features" not in encoding:
        raise InputError(f"{folder} is not a run on imported tables, so there is no encoding to copy.")
    try:
        return Schema.from_json(encoding)
    except (KeyError, TypeError) as error:
        raise InputError(f"The encoding in {folder} is damaged: {error}.") from error


def require_choice(flag: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{flag} must be one of {', '.join(choices)}, not {value!r}.")


def sources(tables: object, name: str) -> list[object]:
    found = list(tables) if isinstance(tables, list | tuple) else [tables]
    if not found:
        raise InputError(f"No table of {name} was given.")
    return found


def text_or_none(name: object) -> str | None:
    return None if name is None else str(name)


def texts(values: object) -> list[str]:
    """One value or several. A frame's columns may be named by numbers."""
    if values is None:
        return []
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    stripped = [str(value).strip() for value in several]
    return [text for text in stripped if text]


def memory_in_bytes(size: int | str | None) -> int:
    if size is None:
        return max(LEAST_MEMORY, min(DEFAULT_MEMORY, free_memory() // 2))
    parsed = SIZE.fullmatch(str(size).strip().upper())
    if parsed:
        base = 1024 if parsed["binary"] else 1000
        count = float(parsed["number"]) * base ** POWERS[parsed["prefix"]]
        if count >= LEAST_MEMORY:
            return int(count)
    raise InputError(f"--memory must be a size of at least 100MB, such as 4GB, not {size!r}.")
