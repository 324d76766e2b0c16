"""The launches that the stand-in sees are compiled for real GPUs."""

import importlib
import inspect
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import torch

import sagehop
from sagehop.graph import Graph
from sagehop.model import GraphSAGE, TypedGraphSAGE
from sagehop.model.gpu_ops import summed_cross_entropy
from sagehop.runtime import hashing
from sagehop.sampler import BlockLoader, LinkLoader, NeighborLoader
from sagehop.train import RowAdam
from tests.link_graphs import random_links
from tests.typed_graphs import shop_graph

REAL_TILE = 1024
CAPABILITIES = ("80", "90")  # A100 and H100
FLOAT_TYPES = {"float32", "bfloat16", "float16"}
MODELS = [  # the features' type, autocast's, the aggregator, and other options
    (torch.float32, None, "mean", {}),
    (torch.bfloat16, torch.bfloat16, "mean", {}),
    (torch.float32, torch.bfloat16, "max", {"input_dropout": 0.5}),
    (torch.float32, torch.float16, "sum", {"norm": "layer"}),
    (torch.bfloat16, None, "max", {"residual": True}),
    (torch.float16, None, "max", {"residual": True}),
    (torch.float16, torch.float16, "max", {"residual": True}),
    (torch.float32, None, "max", {"residual": True}),
]


def names_of_every_kernel():
    from sagehop.runtime.cuda.triton_jit import Kernel

    package = Path(sagehop.__file__).parent
    names = set()
    for folder in package.iterdir():  # one by one, as they may be links, which rglob does not follow
        for file in [*folder.rglob("gpu*.py"), *folder.rglob("triton*.py")]:
            module = importlib.import_module(".".join(file.relative_to(package.parent).with_suffix("").parts))
            names.update(name for name, value in inspect.getmembers(module) if isinstance(value, Kernel))
    return names


def launch_every_kernel():
    hub_sources = torch.arange(130) % 8  # more than one segment's edges
    indices = torch.cat([hub_sources, torch.tensor([0, 0, 1])])
    graph = Graph.from_csr([0, 130, 131, 133, 133, 133, 133, 133, 133], indices, x=torch.randn(8, 100))
    ring = Graph.from_csr(range(9), torch.arange(8).roll(1), x=graph.x)
    for stored, autocast, aggr, options in MODELS:
        model = GraphSAGE(100, 256, 2, 47, dropout=0.5, aggr=aggr, **options)
        x = graph.x.to(stored)
        fanouts = [-1, 5] if aggr == "max" else [15, 5]
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            batch = next(iter(BlockLoader(graph, fanouts)))
            model(x, batch).sum().backward()
            if aggr == "mean":
                model.inference(graph, x=x)
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        for fanout, rate, classes in ((15, 0.5, 47), (2, 0.0, 1000)):
            model = GraphSAGE(100, 256 if rate else 7, 2, classes, dropout=rate)
            with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
                batch = BlockLoader(ring, [fanout, 1]).sample(torch.arange(2), 0)
                outputs = model(ring.x, batch, dropout_key=(0, torch.zeros(1, dtype=torch.int64)))
            summed_cross_entropy(outputs, torch.arange(8), batch.seeds).backward()
    for replace in (False, True):
        next(iter(NeighborLoader(graph.to_pyg(), [3], replace=replace)))
    next(iter(NeighborLoader(graph.to_pyg(), [3], time_attr="y")))  # times that are whole numbers
    timed = shop_graph(timed=True, weighted=True)
    typed = TypedGraphSAGE(timed, 8, 2, 3, id_embeddings={"shop": (5, 4)})
    row_optimizer = RowAdam(typed.embeddings, lr=0.1)
    typed(timed.x_dict, BlockLoader(timed, [2, 2], neighbours="uniform").sample(torch.arange(3), 0)).sum().backward()
    row_optimizer.step(0)
    for kind, weighted in (("undirected", False), ("bipartite", True)):
        assert next(iter(LinkLoader(random_links(kind, weighted=weighted), [2], 8, negatives=4))).is_known.any()
    hashing.draw_tensor(hashing.derive(1, torch.zeros(1, dtype=torch.int64), 0), 0)


def one_for_each_compilation(launches):
    """Sizes are not specialised, so launches that differ in their numbers alone share a compiled kernel."""
    by_signature = {}
    for launch in launches:
        types = [type(each).__name__ if isinstance(each, int | float) else each for each in launch.arguments]
        by_signature[json.dumps([launch.name, types, launch.constants])] = launch
    return list(by_signature.values())


def tensor_types_of_model_kernels(launches):
    types = defaultdict(set)
    for launch in launches:
        if launch.module.startswith("sagehop.model.") and launch.name != "_adam_rows":  # weights are float32
            types[launch.name].update(each["tensor"] for each in launch.arguments if isinstance(each, dict))
    return types


def start_compiling(launches_file, capability):
    environment = {
        **os.environ,
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(Path("cache").absolute()),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", "tests.compile_for_gpus", launches_file, capability]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


@pytest.mark.slow
def test_every_kernel_compiles_for_a100_and_h100_in_each_type(standin):
    standin.hurry(REAL_TILE)
    launch_every_kernel()
    launches = one_for_each_compilation(standin.launches)
    names = [launch.name for launch in launches]
    assert set(names) == names_of_every_kernel()
    missing = {name: FLOAT_TYPES - types for name, types in tensor_types_of_model_kernels(launches).items()}
    assert missing
    assert {name: types for name, types in missing.items() if types} == {}

    Path("launches.json").write_text(json.dumps(launches))
    compilers = {capability: start_compiling("launches.json", capability) for capability in CAPABILITIES}

    for capability, process in compilers.items():
        output, _ = process.communicate()
        assert process.returncode == 0
        binaries = [json.loads(line) for line in output.splitlines()]
        assert [binary["name"] for binary in binaries] == names
        for binary in binaries:
            assert binary["target"].startswith(f"sm_{capability}")
            assert binary["bytes"] > 0
