import numpy as np
import torch

from sagehop.runtime.memory import pool


def test_a_view_of_an_array_keeps_its_buffer():
    kept = torch.from_numpy(pool.array(2, 100_000, dtype=np.int32)[1, 5:]).fill_(7)
    pool.array(2, 100_000, dtype=np.int32).fill(0)
    assert (kept == 7).all()


def test_memory_is_reused_only_once_nothing_refers_to_it():
    pool.release()
    first = pool.empty(1000, 100, dtype=torch.float32)
    address, survivor = first.data_ptr(), first[5:].numpy()
    del first
    second = pool.empty(1000, 100, dtype=torch.float32)
    assert second.data_ptr() != address
    del survivor
    assert pool.empty(1000, 101, dtype=torch.float32).data_ptr() == address


def test_the_limit_grows_to_what_a_step_needs_again(monkeypatch):
    pool.release()
    monkeypatch.setattr(pool, "IDLE_LIMIT", 3 << 20)
    for _ in range(3):
        tensors = [pool.empty(1 << 20, dtype=torch.uint8) for _ in range(10)]
        del tensors
    assert len(pool._idle) == 10
    pool.release()


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_LIMIT", 3 << 20)
    tensors = [pool.empty(1 << 20, dtype=torch.uint8) for _ in range(10)]
    del tensors
    assert 0 < sum(map(len, pool._idle)) <= 3 << 20
