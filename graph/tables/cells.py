"""Arrays of cells: from the many types that formats have to the few that the later stages take."""

import unicodedata
import uuid
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

INTEGER = r"^-?\d+$"
NULL_MARK = r"\N"  # how databases write no value. It is missing in every column.
NULLS = ["", NULL_MARK]
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none")  # missing among numbers, in any letter case

UnicodeForm = Literal["NFC", "NFD"]


def mask(flags: pa.Array) -> np.ndarray:
    """Arrow's booleans as NumPy's, with false for a null."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def has(cells: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(cells, pattern))


def is_few(count: int, total: int) -> bool:
    """Whether `count` cells of `total` are odd ones, which say nothing of what their column holds."""
    return count <= max(1, total // 100)


def plain_type(kind: pa.DataType) -> pa.DataType | None:
    """float64, a 64-bit integer, bool, text, or a list of one of those. None if such cells can give no feature."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        inner = plain_type(kind.value_type)
        return None if inner is None or pa.types.is_list(inner) else pa.list_(inner)
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float64()
    if pa.types.is_integer(kind):
        return kind if kind == pa.uint64() else pa.int64()
    if pa.types.is_boolean(kind):
        return kind
    return pa.string() if _is_text(kind) or _is_uuid(kind) or pa.types.is_null(kind) else None


def as_plain(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """In the plain type `kind`. Text is in Unicode NFC, and is null where it says nothing."""
    if pa.types.is_string(kind):
        return normalised(_as_text(cells))
    return _decoded(cells).cast(kind, safe=False)


def as_ids(cells: pa.Array) -> pa.Array:
    """As text. Raises ValueError, with the reason, for cells that cannot be ids."""
    cells = _decoded(cells)
    kind = cells.type
    if pa.types.is_floating(kind):  # pandas makes floats of integers that have a gap
        values = cells.drop_null().to_numpy()
        exact_below = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if not np.all((values == values.round()) & (np.abs(values) < exact_below)):
            raise ValueError("an id is a float that is not whole or may have been rounded")
        return cells.cast(pa.float64()).cast(pa.int64()).cast(pa.string())
    if pa.types.is_decimal(kind) and kind.scale:  # databases write 7 as 7.0000000000
        return pc.replace_substring_regex(cells.cast(pa.string()), r"^(0)\.?E-\d+$|\.0*$|(\.\d*[1-9])0+$", r"\1\2")
    if pa.types.is_integer(kind):
        return cells.cast(pa.string())
    if plain_type(kind) in (pa.string(), pa.float64()) or _is_bytes(kind):
        return _as_text(cells)
    raise ValueError(f"its type is {kind}")


def normalised(cells: pa.Array, form: UnicodeForm = "NFC") -> pa.Array:
    """By Python, as the NFC of older releases of Arrow leaves accents apart."""
    if not pc.string_is_ascii(cells).false_count:
        return cells
    encoded = cells.dictionary_encode()
    distinct = [unicodedata.normalize(form, text) for text in encoded.dictionary.to_pylist()]
    return pa.array(distinct, cells.type).take(encoded.indices)


def without_nulls(cells: pa.Array) -> pa.Array:
    """The text, with null in place of each cell that stands for it."""
    is_null = pc.or_(pc.equal(cells, ""), pc.equal(cells, NULL_MARK))
    return pc.if_else(is_null, None, cells) if is_null.true_count else cells


def _as_text(cells: pa.Array) -> pa.Array:
    cells = _decoded(cells)
    if _is_uuid(cells.type):
        raw = getattr(cells, "storage", cells).to_pylist()
        return pa.array([None if cell is None else str(uuid.UUID(bytes=cell)) for cell in raw], pa.string())
    return without_nulls(cells.cast(pa.string()))


def _decoded(cells: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(cells.type):
        return cells
    values = cells.dictionary
    if _is_text(values.type):
        values = values.cast(pa.string())
    return values.take(cells.indices)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _is_uuid(kind: pa.DataType) -> bool:
    return getattr(kind, "storage_type", kind) == pa.binary(16)
