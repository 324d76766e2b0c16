import dataclasses
from pathlib import Path

import pytest

from sagehop.bench.tasks import TASKS
from sagehop.bench.workers.pyg_typed_script import TypedScript
from sagehop.graph import generate_events, generate_mag
from sagehop.model import GraphSAGE
from sagehop.sampler import LinkNeighborLoader, NeighborLoader

GENERATORS = {"mag": generate_mag, "events": generate_events}
NAMES = ["typed-loader", "timed-loader", "typed-link-loader", "typed-model-step", "timed-model-step", "link-model-step"]


@pytest.mark.parametrize("name", NAMES)
def test_a_unit_takes_one_batch_of_the_kind_that_its_task_names(name):
    task = TASKS[name]
    GENERATORS[task.subject](0.001).save(Path("store"))
    batches = []

    def recording(loader):
        return lambda *args, **options: loader(*args, transform=lambda batch: batches.append(batch) or batch, **options)

    script = TypedScript(recording(NeighborLoader), recording(LinkNeighborLoader), GraphSAGE)
    works = {work.__name__: work for work in script.works()}
    units = works[task.entrants[0].work](dataclasses.replace(task.job, store="store", batch_size=8))

    assert [next(units), next(units)] == [None, None]
    (batch,) = batches
    assert batch.num_edges > 8
    assert ("seed_time" in batch) == name.startswith("timed")
    assert ("edge_label" in batch) == ("link" in name)
    assert ("x" in batch) == name.endswith("step")
