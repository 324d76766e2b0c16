"""Cora, CiteSeer and PubMed, read by PyG once their pickles are shown to hold data alone."""

import http.client
import io
import pickle
import tempfile
import urllib.request
import warnings
from pathlib import Path
from typing import Any

from sagehop.graph.graph import Graph
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic

URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
FOLDERS = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}
PICKLES = ("x", "tx", "allx", "y", "ty", "ally", "graph")
PARTS = (*PICKLES, "test.index")

# Names, not whole packages: NumPy and SciPy also have functions that run code and write files.
ALLOWED = {
    (module, name)
    for modules, names in [
        (["numpy"], ["dtype", "ndarray", "matrix"]),
        (["numpy.core.multiarray", "numpy._core.multiarray"], ["_reconstruct", "scalar"]),
        (["numpy.core.numeric", "numpy._core.numeric"], ["_frombuffer"]),
        (["scipy.sparse.csr", "scipy.sparse._csr"], ["csr_matrix"]),
        (["collections"], ["defaultdict", "OrderedDict"]),
        (["__builtin__", "builtins"], ["dict", "list", "object", "set", "tuple"]),
        (["copy_reg", "copyreg"], ["_reconstructor"]),
        (["_codecs"], ["encode"]),  # how protocol 2 spells bytes
    ]
    for module in modules
    for name in names
}


def load(name: str, root: Path) -> Graph:
    """Read `root/Cora/raw` or its like, downloading the files that it lacks. None is altered."""
    from torch_geometric.io import read_planetoid_data

    raw = root / FOLDERS[name] / "raw"
    files = {part: raw / f"ind.{name}.{part}" for part in PARTS}
    _download([file for file in files.values() if not file.exists()])
    # PyG reads a private copy: the very bytes that were vetted, under a path that is no glob or URL.
    with tempfile.TemporaryDirectory() as vetted, warnings.catch_warnings(action="ignore"):
        for part, file in files.items():
            try:
                content = file.read_bytes()
                if part in PICKLES:
                    _DataUnpickler(io.BytesIO(content), encoding="latin1").load()
            except Exception as error:  # a damaged pickle can raise anything
                raise InputError(f"Refusing {file}, which is not a whole Planetoid file: {error}") from error
            Path(vetted, file.name).write_bytes(content)
        try:
            data = read_planetoid_data(vetted, name)
        except Exception as error:
            raise InputError(f"The files in {raw} are damaged or do not belong together: {error}") from error
    return Graph.from_pyg(data)


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only NumPy arrays, SciPy matrices and plain containers "
                "are safe to load."
            )
        return super().find_class(module, name)


def _download(files: list[Path]) -> None:
    for done, file in enumerate(files):
        try:
            with urllib.request.urlopen(f"{URL}/{file.name}", timeout=30) as response:
                content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise InputError(
                f"Cannot download {file.name} ({error}). Get {', '.join(f.name for f in files[done:])} from "
                f"{URL} and put them in {file.parent}, or point --data-root at the folder that holds "
                f"{file.parent.parent.name}/raw."
            ) from error
        with atomic(file) as draft:
            draft.write_bytes(content)
