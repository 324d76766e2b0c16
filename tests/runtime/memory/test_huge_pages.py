import sys

import numpy as np
import pytest
import torch

from sagehop.runtime.memory import huge_pages


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_mapped_file_keeps_its_content_and_private_edits(monkeypatch):
    monkeypatch.setattr(huge_pages, "STRIDE", 4 << 20)
    values = np.arange(3_000_001)
    np.save("table.npy", values)
    table = torch.from_numpy(np.load("table.npy", mmap_mode="c"))
    table[2_000_000] = -1
    huge_pages.collapse(table)
    table[1_000_000] = -1
    assert (table.numpy() != values).nonzero()[0].tolist() == [1_000_000, 2_000_000]
    assert np.array_equal(np.load("table.npy"), values)
