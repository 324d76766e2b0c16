import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from sagehop.graph.tables import ids, text_table

TEXTS = st.lists(st.text("ab\0\u00e9", min_size=1, max_size=3), min_size=1, max_size=200)


@given(known=TEXTS, wanted=TEXTS, collide=st.booleans())
def test_the_index_is_a_dictionary(monkeypatch, known, wanted, collide):
    with monkeypatch.context() as patch:
        if collide:  # every id starts at the last slot, with the same tag
            patch.setattr(text_table, "hash_texts", lambda offsets, _: np.full(len(offsets) - 1, 2**64 - 1, np.uint64))
        index = ids.IdIndex(pa.array(known))
        found = index.find(pa.array(["first", *wanted, None])[1:])
    assert found.tolist() == [known.index(text) if text in known else text_table.UNKNOWN for text in [*wanted, None]]
    assert index.repeats.tolist() == [node for node, text in enumerate(known) if known.index(text) < node]
