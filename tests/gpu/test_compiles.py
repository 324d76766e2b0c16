import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import torch

import sagehop
from sagehop.graph import Graph
from sagehop.model import GraphSAGE
from sagehop.sampler import BlockLoader, NeighborLoader

FLOATS = {"float32", "bfloat16", "float16"}


def every_kernel():
    from sagehop.runtime.cuda.triton_jit import Kernel

    folders = list(Path(sagehop.__file__).parent.iterdir())
    files = [file for folder in folders for name in ("gpu*.py", "triton*.py") for file in folder.rglob(name)]
    names = [".".join(file.relative_to(Path(sagehop.__file__).parents[1]).with_suffix("").parts) for file in files]
    modules = [importlib.import_module(name) for name in names]
    return {name for module in modules for name, value in vars(module).items() if isinstance(value, Kernel)}


def test_every_kernel_compiles_for_a100_and_h100_in_each_type(standin):
    standin.hurry(1024)  # the real tiles
    indices = torch.cat([torch.arange(130) % 8, torch.tensor([0, 0, 1])])
    graph = Graph.from_csr([0, 130, 131, 133, *[133] * 5], indices, x=torch.randn(8, 100))
    for stored, dtype, aggr, options in [
        (torch.float32, None, "mean", {}),
        (torch.bfloat16, torch.bfloat16, "mean", {}),
        (torch.float32, torch.bfloat16, "max", {"input_dropout": 0.5}),
        (torch.float32, torch.float16, "sum", {"norm": "layer"}),
        (torch.bfloat16, None, "max", {"residual": True}),
        (torch.float16, None, "max", {"residual": True}),
        (torch.float32, None, "max", {"residual": True}),
    ]:
        model, x = GraphSAGE(100, 256, 2, 47, 0.5, aggr=aggr, **options), graph.x.to(stored)
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            model(x, next(iter(BlockLoader(graph, [-1 if aggr == "max" else 15, 5])))).sum().backward()
            if aggr == "mean":
                model.inference(graph, x=x)
    for replace in (False, True):
        next(iter(NeighborLoader(graph.to_pyg(), [3], replace=replace)))
    sagehop.runtime.hashing.derive(1, torch.zeros(1, dtype=torch.int64), 0)

    # Sizes are not specialised, so launches that differ in them alone are one kernel.
    distinct = {
        json.dumps([name, [type(arg).__name__ if isinstance(arg, int | float) else arg for arg in kinds], constants]): (
            module, name, kinds, constants
        )
        for module, name, kinds, constants in standin.launches
    }  # fmt: skip
    launches = list(distinct.values())
    assert {name for _, name, *_ in launches} == every_kernel()
    for kernel in ("_forward", "_backward", "_segments", "_finish", "_gate", "_take"):
        tensors = [arg for _, name, kinds, _ in launches if name == kernel for arg in kinds if isinstance(arg, dict)]
        assert {arg["tensor"] for arg in tensors} >= FLOATS, kernel

    Path("launches.json").write_text(json.dumps(launches))
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(Path("cache").absolute())}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-m", "tests.compile_for_cards", "launches.json"]
    cards = {card: subprocess.Popen([*command, card], env=environment, stdout=subprocess.PIPE) for card in ("80", "90")}
    for card, process in cards.items():
        lines = [json.loads(line) for line in process.communicate()[0].splitlines()]
        assert process.returncode == 0
        assert [line["name"] for line in lines] == [name for _, name, *_ in launches]
        assert all(line["target"].startswith(f"sm_{card}") and line["bytes"] > 0 for line in lines)
