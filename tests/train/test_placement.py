import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagehop.runtime import InputError
from sagehop.train.placement import ON_DEVICE, PLACEMENTS, Needs, place

GB = 10**9
NEEDS = Needs(work=2 * GB, topology=3 * GB, features=5 * GB)


@pytest.mark.parametrize(
    ("gpu_free", "host_free", "expected"),
    [
        (10 * GB, 0, "device"),
        (10 * GB - 1, 5 * GB, "host-features"),
        (5 * GB, 5 * GB, "host-features"),
        (5 * GB - 1, 8 * GB, "host"),
        (2 * GB, 8 * GB, "host"),
    ],
)
def test_tables_move_to_the_host_only_when_they_do_not_fit(gpu_free, host_free, expected):
    assert place(NEEDS, gpu_free, host_free) == PLACEMENTS[expected]


@pytest.mark.parametrize(
    ("gpu_free", "host_free", "choice", "message"),
    [
        (2 * GB - 1, 99 * GB, "auto", "needs 2.00 GB on the GPU.*Lower --batch-size, --fanouts or --hidden"),
        (5 * GB - 1, 8 * GB - 1, "auto", "needs 8.00 GB of host memory"),
        (10 * GB - 1, 5 * GB - 1, "auto", "features in host memory.*needs 5.00 GB of host memory"),
        (9 * GB, 99 * GB, "device", "needs 10.00 GB on the GPU, where 9.00 GB is free.*--placement auto"),
        (99 * GB, 7 * GB, "host", "needs 8.00 GB of host memory, where 7.00 GB is free"),
    ],
)
def test_a_refusal_says_what_is_needed(gpu_free, host_free, choice, message):
    with pytest.raises(InputError, match=message):
        place(NEEDS, gpu_free, host_free, choice)


@pytest.mark.parametrize("name", PLACEMENTS)
def test_the_setting_overrides_the_choice(name):
    assert place(NEEDS, 99 * GB, 99 * GB, name) == PLACEMENTS[name]


def test_the_final_scores_need_room_too():
    needs = Needs(work=2 * GB, topology=3 * GB, features=5 * GB, scoring=(5 * GB, 6 * GB, 6 * GB))

    assert place(needs, 22 * GB, 0) == ON_DEVICE
    assert place(needs, 22 * GB - 1, 6 * GB) == ON_DEVICE
    assert place(needs, 10 * GB, 12 * GB) == ON_DEVICE
    with pytest.raises(InputError, match=r"6\.00 GB of host memory for its final scores.*--half"):
        place(needs, 22 * GB - 1, 1 * GB)


SIZES = st.integers(0, 20)


@given(work=SIZES, topology=SIZES, features=SIZES, gpu_free=SIZES, host_free=SIZES)
def test_the_fastest_placement_that_fits_is_chosen(work, topology, features, gpu_free, host_free):
    needs = Needs(work, topology, features)
    total = work + topology + features
    in_host = {"device": 0, "host-features": features, "host": features + topology}  # the fastest comes first
    fitting = [name for name, size in in_host.items() if size <= host_free and total - size <= gpu_free]

    if fitting:
        assert place(needs, gpu_free, host_free) == PLACEMENTS[fitting[0]]
    else:
        with pytest.raises(InputError):
            place(needs, gpu_free, host_free)
