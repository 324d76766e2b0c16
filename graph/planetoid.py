"""Cora, CiteSeer and PubMed, read by PyG once their pickles are shown to hold data alone."""

import io
import pickle
import tempfile
import warnings
from pathlib import Path

from sagehop.graph import download
from sagehop.graph.graph import Graph
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic

URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
FOLDERS = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}
PICKLES = ("x", "tx", "allx", "y", "ty", "ally", "graph")
TEST_INDEX = "test.index"  # the one file that is plain text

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
    files = [raw / f"ind.{name}.{part}" for part in (*PICKLES, TEST_INDEX)]
    _download([file for file in files if not file.exists()])
    # PyG reads a private copy: the very bytes that were vetted, under a path that is no glob or URL.
    with tempfile.TemporaryDirectory() as vetted, warnings.catch_warnings(action="ignore"):
        for file in files:
            Path(vetted, file.name).write_bytes(_read_vetted(file, origin=str(file)))
        try:
            data = read_planetoid_data(vetted, name)
        except Exception as error:
            raise InputError(f"The files in {raw} are damaged or do not belong together: {error}") from error
    return Graph.from_pyg(data)


def _download(files: list[Path]) -> None:
    """Each arrives in a temporary folder, so the user's folder only ever gets whole files, and jobs share no part."""
    for done, file in enumerate(files):
        url = f"{URL}/{file.name}"
        with tempfile.TemporaryDirectory() as scratch:
            arrived = Path(scratch, file.name)
            try:
                download.fetch(url, arrived)
                content = _read_vetted(arrived, origin=url)
            except InputError as error:
                raise InputError(f"{error} {_by_hand(files[done:])}") from error
        with atomic(file) as draft:
            draft.write_bytes(content)


def _by_hand(missing: list[Path]) -> str:
    """What to tell a user whose download has failed."""
    raw = missing[0].parent
    return (
        f"Get {', '.join(file.name for file in missing)} from {URL} and put them in {raw}, or point --data-root at "
        f"the folder that holds {raw.parent.name}/raw."
    )


def _read_vetted(file: Path, origin: str) -> bytes:
    """The file's content, which loads as data alone if it is a pickle. `origin` names it in the error."""
    try:
        content = file.read_bytes()
        if not file.name.endswith(TEST_INDEX):
            with warnings.catch_warnings(action="ignore"):  # NumPy and SciPy have moved the modules that they name
                _DataUnpickler(io.BytesIO(content), encoding="latin1").load()
    except Exception as error:  # a damaged pickle can raise anything
        reason = str(error).rstrip(".")
        raise InputError(f"Refusing {origin}, which is not a whole Planetoid file: {reason}.") from error
    return content


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only NumPy arrays, SciPy matrices and plain containers "
                "are safe to load"
            )
        return super().find_class(module, name)
