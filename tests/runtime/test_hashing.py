import itertools

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from sagehop.runtime.hashing import Purpose, derive, draw, draw_tensor


def test_it_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # for the state 1234567
    assert draw(np.uint64(1234567), np.arange(3)).tolist() == published


@given(st.integers(0, 2**64 - 1))
def test_torch_draws_the_same_bits_as_numpy(key):
    from_torch = draw_tensor(key, torch.arange(9)).numpy().view(np.uint64)
    from_numpy = draw(np.uint64(key), np.arange(9))
    assert from_torch.tolist() == from_numpy.tolist()


def test_fields_do_not_cancel():
    keys = [derive(purpose, *fields) for purpose in Purpose for fields in itertools.product(range(8), repeat=3)]
    assert len(set(keys)) == len(keys)


@given(st.lists(st.integers(-1, 2**63 - 1), max_size=4))
def test_a_key_is_a_draw_for_each_field(fields):
    key = np.zeros(1, np.uint64)
    for field in (Purpose.DROPOUT, *fields):
        key = draw(key, int(field) % 2**64)
    assert derive(Purpose.DROPOUT, *fields) == key[0]
