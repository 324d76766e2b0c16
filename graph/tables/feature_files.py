"""Writing the encoded features into a store, dense or sparse."""

import shutil
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from sagehop.graph import npy, sparse, store
from sagehop.graph.tables.encoders import Encoder
from sagehop.graph.tables.names import shown
from sagehop.runtime import InputError

MAX_FEATURES = 100_000


def write_features(draft: store.Draft, count: int, encoders: Sequence[Encoder], memory: int) -> int:
    """Returns how many cells are not zero."""
    if not encoders:
        draft.save(x=np.empty((count, 0), np.float32))
        return 0
    width = sum(encoder.width for encoder in encoders)
    cells = width * count
    nonzeros = sum(encoder.most_nonzeros(count) for encoder in encoders) if cells > sparse.LARGE else cells
    as_sparse = sparse.is_cheaper(count, width, nonzeros)
    size = 8 * nonzeros if as_sparse else 4 * cells  # in bytes; a sparse cell has a column beside its value
    free = shutil.disk_usage(draft.folder).free
    if width > MAX_FEATURES or size > free:
        widest = max(encoders, key=lambda encoder: encoder.width)
        raise InputError(
            f"The nodes would have {width:,} features, in {size / 1e9:,.1f} GB; the limit is {MAX_FEATURES:,}, and "
            f"{free / 1e9:,.1f} GB of disk is free. The widest is {shown(widest.name)}, with {widest.width:,}. "
            "See --exclude."
        )
    affordable_rows = 1 + memory * count // (16 * max(1, size))
    step = min(affordable_rows, *(encoder.chunk_rows for encoder in encoders))
    pieces = [slice(start, min(start + step, count)) for start in range(0, count, step)]
    write = _write_sparse if as_sparse else _write_dense
    return write(draft, encoders, pieces, width)


def _write_dense(draft: store.Draft, encoders: Sequence[Encoder], pieces: list[slice], width: int) -> int:
    nonzeros = 0
    with npy.appending(draft.folder / "x.npy", np.float32, width) as append:
        for nodes in pieces:
            out = np.empty((nodes.stop - nodes.start, width), np.float32, order="F")
            left = 0
            for encoder in encoders:
                block = encoder.encode(nodes)
                out[:, left : left + encoder.width] = block if isinstance(block, np.ndarray) else block.toarray("F")
                left += encoder.width
            append(out)
            nonzeros += int(np.count_nonzero(out != 0))
    return nonzeros


def _write_sparse(draft: store.Draft, encoders: Sequence[Encoder], pieces: list[slice], width: int) -> int:
    lengths = [np.zeros(1, np.int64)]
    with (
        npy.appending(draft.folder / "x_indices.npy", np.int32) as add_indices,
        npy.appending(draft.folder / "x_values.npy", np.float32) as add_values,
    ):
        for nodes in pieces:
            blocks = [scipy.sparse.csr_array(encoder.encode(nodes).astype(np.float32)) for encoder in encoders]
            rows = scipy.sparse.hstack(blocks, "csr")
            add_indices(rows.indices)
            add_values(rows.data)
            lengths.append(np.diff(rows.indptr))
    indptr = np.concatenate(lengths).cumsum()
    draft.save(x_indptr=indptr, x_width=np.array([width], np.int64))
    return int(indptr[-1])
