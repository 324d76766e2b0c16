"""Which columns are the id, the source and the target."""

import re
from collections.abc import Iterable

import pyarrow as pa

from sagehop.graph.tables.dialect import plain_name
from sagehop.graph.tables.source import Table, is_text, shown
from sagehop.runtime import InputError

ID_NAMES = ("id", "nodeid")
EDGE_ID_NAMES = ("id", "edgeid", "eid", "index", "row")
SOURCE_NAMES = ("src", "source", "from", "srcid", "sourceid")
TARGET_NAMES = ("dst", "target", "to", "dest", "destination", "dstid", "targetid")


def names_in(*groups: Iterable[str | None]) -> frozenset[str]:
    return frozenset(plain_name(name) for group in groups for name in group if name)


def matching(table: Table, name: str) -> list[int]:
    """The columns of this name, in any letter case; failing that, with any spaces, hyphens and underscores."""
    for form in (lambda text: text.strip().casefold(), plain_name):
        if found := [at for at, own in enumerate(table.names) if own and form(own) == form(name)]:
            return found
    return []


def named(table: Table, name: str, flag: str) -> int:
    if len(found := matching(table, name)) != 1:
        listed = ", ".join(map(shown, table.names[:30])) + ", ..." * (len(table.names) > 30)
        has = f"Its columns are {listed}" if any(table.names) else "It has no header"
        raise InputError(f"{table.label} has no one column {shown(name)}, which {flag} names. {has}.")
    return found[0]


def title(table: Table, column: int) -> str:
    return table.names[column] or f"column {column + 1}"


def usual(table: Table, names: Iterable[str], flag: str, taken: Iterable[int] = ()) -> int | None:
    found = [at for at, name in enumerate(table.names) if plain_name(name) in names and at not in taken]
    if len(found) > 1:
        either = " or ".join(shown(table.names[at]) for at in found)
        raise InputError(f"In {table.label}, {flag[2:]} could be {either}. Choose with {flag}.")
    return found[0] if found else None


def id_column(table: Table, given: str | None, taken: set[int]) -> int:
    """By name, else the first column. A row number is the id only if no other column could be."""
    if (found := named(table, given, "--id") if given else usual(table, ID_NAMES, "--id", taken)) is not None:
        return found
    others = [at for at, name in enumerate(table.names) if name and at not in taken]
    unnamed = [at for at, name in enumerate(table.names) if not name]
    if not unnamed and others:
        return others[0]
    if not unnamed:
        raise InputError(f"{table.label} has no column for the ids. Name one with --id.")
    possible, numbered = _could_be_ids(table, [unnamed[0], *others])
    if unnamed[0] in possible and unnamed[0] not in numbered:
        return unnamed[0]  # a frame's index of names
    if not (rivals := [at for at in others if at in possible]):
        return unnamed[0]
    if rivals[0] != others[0]:
        choice = f"its unnamed row number or {shown(table.names[rivals[0]])}"
        raise InputError(f"In {table.label}, the id could be {choice}. Give the column a name, and choose with --id.")
    return others[0]


def end_columns(table: Table, source: str | None, target: str | None) -> tuple[int, int]:
    """By name, else the first two columns that are no row number."""
    ends = [
        named(table, given, flag) if given else usual(table, names, flag)
        for given, names, flag in ((source, SOURCE_NAMES, "--src"), (target, TARGET_NAMES, "--dst"))
    ]
    if ends == [None, None]:  # such as from_account and to_account
        words = [set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())) for name in table.names]
        found = [[at for at, own in enumerate(words) if own & set(names)] for names in (SOURCE_NAMES, TARGET_NAMES)]
        ends = [each[0] for each in found] if list(map(len, found)) == [1, 1] and found[0] != found[1] else ends
    columns = [at for at, name in enumerate(table.names) if name and plain_name(name) not in EDGE_ID_NAMES]
    if len(columns) >= 2 and table.names[:2] == ("", "") and None in ends:
        raise InputError(f"{table.label} starts with two unnamed columns. Name the edges' ends, with --src and --dst.")
    if len(columns) < 2:
        columns = [at for at, name in enumerate(table.names) if name]
    columns = columns if len(columns) >= 2 else list(range(len(table.names)))
    if len(columns) < 2:
        raise InputError(f"{table.label} has one column, and an edge needs a source and a target.")
    rest = [at for at in columns if at not in ends]
    if ends.count(None) == 1 and len(rest) > 1:
        missing = "--src" if ends[0] is None else "--dst"
        raise InputError(
            f"In {table.label}, only one end of the edges has a usual name. Name the other with {missing}."
        )
    first, second = (rest.pop(0) if end is None else end for end in ends)
    if first == second:
        raise InputError("--src and --dst name the same column.")
    return first, second


def id_text(table: Table, column: int) -> str:
    """SQL for a column of ids as text. Whole floats, which pandas makes of integers, pass if they are exact."""
    kind = table.type_of(column)
    if is_text(kind) or pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        return f"nullif(c{column}::VARCHAR, '')"
    if not pa.types.is_floating(kind):
        raise InputError(f"In {table.label}, {shown(title(table, column))} is {kind}. Ids must be text or integers.")
    exact = f"c{column} = round(c{column}) AND abs(c{column}) < {2**53 if kind == pa.float64() else 2**24}"
    refusal = "error('an id is a float that is not whole or may have been rounded; save ids as integers or text')"
    return f"CASE WHEN c{column} IS NULL THEN NULL WHEN {exact} THEN c{column}::BIGINT::VARCHAR ELSE {refusal} END"


def _could_be_ids(table: Table, columns: list[int]) -> tuple[set[int], set[int]]:
    """Those that are never empty, repeated, a fraction or a list; and those of them that hold only digits."""
    columns = [at for at in columns if is_text(kind := table.type_of(at)) or pa.types.is_integer(kind)]
    unlike = r"'^\[|^[-+]?\d*[.,]\d+([eE][-+]?\d+)?$'"
    # The first rows rule most columns out, which spares counting the values of them all.
    for limit in ("LIMIT 1000", ""):
        if not columns:
            return set(), set()
        tests = ", ".join(
            f"count(DISTINCT c{at}) = count(*) AND NOT bool_or(regexp_matches(c{at}::VARCHAR, {unlike})), "
            f"bool_and(regexp_matches(c{at}::VARCHAR, '^\\d+$'))"
            for at in columns
        )
        filled = " OR ".join(f"c{at} IS NOT NULL" for at in columns)
        with table.reading():
            (answers,) = table.database.rows(f"SELECT {tests} FROM (FROM {table.relation()} WHERE {filled} {limit})")
        numbered = {at for at, digits in zip(columns, answers[1::2], strict=True) if digits}
        columns = [at for at, unique in zip(columns, answers[::2], strict=True) if unique]
    return set(columns), numbered
