"""Generates aarch64 machine code for every Numba kernel, on a machine of any kind.

    python -m tests.compile_for_aarch64

Small jobs compile the kernels for a processor with no AVX-512, which is the form that aarch64 gets. LLVM then optimises
each kernel's code for aarch64 and turns it into an object file. The machine code is not run.
"""

import importlib
import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from llvmlite.binding import ExecutionEngine

EXAMPLE = Path(__file__).absolute().parents[1] / "examples/accounts"

# In a process of its own, as LLVM ends the process when it meets an instruction that the target lacks.
GENERATE = """
import sys
import llvmlite.binding as llvm

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(cpu="generic", opt=2)
module = llvm.parse_assembly(sys.stdin.read())
module.triple = machine.triple
module.data_layout = str(machine.target_data)
module.verify()
passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
passes.getModulePassManager().run(module, passes)
sys.stdout.buffer.write(machine.emit_object(module))
"""


class CannotCompile(Exception):
    pass


def machine_code(llvm_code):
    """The aarch64 object file for a module of LLVM's intermediate code."""
    process = subprocess.run([sys.executable, "-c", GENERATE], input=llvm_code.encode(), capture_output=True)
    if process.returncode != 0:
        raise CannotCompile(process.stderr.decode())
    return process.stdout


@contextmanager
def recording():
    """The intermediate code of each module that Numba compiles inside.

    Numba's `inspect_llvm` would not do: it shows the code after the host's back end has put its own intrinsics in.
    """
    modules = []
    add_module = ExecutionEngine.add_module

    def record(engine, module):
        modules.append(str(module))
        add_module(engine, module)

    with mock.patch.object(ExecutionEngine, "add_module", record):
        yield modules


def code_of(function, modules):
    """The module of each signature of a compiled function, with all that it calls. Its callers' modules come later."""
    for overload in function.overloads.values():
        yield next(module for module in modules if overload.fndesc.mangled_name in module)


def run_small_jobs():
    """Between them they must call every kernel."""
    import scipy.sparse

    from sagehop.graph import Graph, SparseRows, generate, import_tables
    from sagehop.model import GraphSAGE, SAGEConv, dropout
    from sagehop.model.kernels.cpu_order import community_labels
    from sagehop.sampler import NeighborLoader, NeighborSampler
    from sagehop.train import fit, predict
    from tests.typed_graphs import shop_graph

    graph = generate(0.002)

    def with_features(x):
        return Graph.from_csr(graph.indptr, graph.indices, x=x, y=graph.y, train=graph.train, valid=graph.valid)

    words = with_features(SparseRows.from_matrix(scipy.sparse.random(graph.num_nodes, 700, 0.02, random_state=0)))
    narrow = with_features(graph.x[:, :12].contiguous())
    jobs = [
        (graph, {"norm": "layer"}),
        (graph, {"aggr": "max", "precision": "bf16"}),
        (narrow, {"norm": "batch"}),
        (words, {"input_dropout": 0.3}),
        (shop_graph(timed=True, weighted=True), {"id_embeddings": 4, "neighbours": "uniform"}),
    ]
    for number, (data, settings) in enumerate(jobs):
        fit(data, fanouts=(5, 4), hidden=128, batch_size=150, epochs=1, device="cpu", out=f"run{number}", **settings)

    of_links = fit(graph, task="links", fanouts=(3,), hidden=8, epoch_size=500, epochs=1, device="cpu", out="links")
    predict(of_links, graph, top=3, device="cpu")

    data = graph.to_pyg()
    next(iter(NeighborLoader(data, [3, 3], batch_size=50)))
    data.edge_weight = data.edge_index[0].float()
    data.time = data.y
    next(iter(NeighborLoader(data, [3], weight_attr="edge_weight", batch_size=50)))
    next(iter(NeighborLoader(data, [3], time_attr="time", batch_size=50)))
    next(iter(NeighborSampler(data.edge_index, [3, 3], batch_size=50)))
    unsorted_edges = data.edge_index.flip(1)
    dropout(SAGEConv(100, 64)(data.x, unsorted_edges), 0.5).sum().backward()
    GraphSAGE(100, 8, 1)(graph.x.half(), graph)
    community_labels(graph)  # inference asks for them only on a large graph
    import_tables(EXAMPLE / "edges.csv", EXAMPLE / "nodes.csv", "store", label="status")


def dispatchers():
    """The name of each of our compiled functions, the loop that spreads a kernel over threads among them."""
    from numba.extending import is_jitted

    import sagehop
    from sagehop.runtime.cpu.jit import Kernel, spread

    package = Path(sagehop.__file__).parent
    files = [file for folder in package.iterdir() for file in folder.rglob("*.py")]
    serial = {}
    for file in files:
        if not re.search(r"runtime\.cpu(\.jit)? import", file.read_text()):
            continue
        module = ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        for name, value in vars(importlib.import_module(module)).items():
            if isinstance(value, Kernel):
                serial[value.serial] = f"{module}.{name}"
            elif is_jitted(value):
                serial[value] = f"{module}.{name}"
    return serial | {spread: "the parallel loop"}


def main():
    # Before Numba loads. The cache starts empty, as a kernel that was loaded from it is not compiled.
    os.environ.update(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", NUMBA_OPT="0", SAGEHOP_CACHE=os.getcwd())
    with recording() as modules:
        run_small_jobs()
    serial = dispatchers()
    failures = [f"{name}: no job calls it" for function, name in serial.items() if not function.signatures]
    compiled = 0
    for function, name in serial.items():
        for llvm_code in code_of(function, modules):
            try:
                print(f"{name}: {len(machine_code(llvm_code)):,} bytes")
                compiled += 1
            except CannotCompile as error:
                failures.append(f"{name}: {error}")
    if failures or not compiled:
        sys.exit("\n".join(["Not every kernel was compiled for aarch64.", *failures]))
    print(f"{len(serial)} kernels compile for aarch64, in {compiled} forms.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
