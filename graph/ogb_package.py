"""The datasets of OGB that `load_dataset` does not know, as the ogb package reads them."""

import urllib.error
from typing import TYPE_CHECKING

import numpy as np
import torch

from sagehop.graph.datasets import downloads
from sagehop.graph.ogb import URL, by_hand
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike

if TYPE_CHECKING:
    from ogb.nodeproppred import PygNodePropPredDataset

ARCHIVES = {"ogbn-papers100M": "papers100M-bin"}  # where it is not the name without its prefix


def pyg_dataset(name: str, data_root: PathLike | None = None) -> "PygNodePropPredDataset":
    """OGB's `PygNodePropPredDataset`, for `Graph.from_pyg(dataset[0], **dataset.get_idx_split())`.

    Made directly, it fails in `torch.load`, which refuses the classes in the file that ogb has just saved.
    Here those classes, which only hold data, are allowed for the one call, and all others are still refused.

    Args:
        name: Such as `ogbn-proteins` or `ogbn-papers100M`.
        data_root: Where downloads lie, as OGB lays them out. By default our cache folder.
    """
    from ogb.nodeproppred import PygNodePropPredDataset
    from torch_geometric.data.data import Data, DataEdgeAttr, DataTensorAttr
    from torch_geometric.data.storage import GlobalStorage

    root = downloads(data_root)
    pygs = [Data, DataEdgeAttr, DataTensorAttr, GlobalStorage]
    numpys = [np.dtype, np.dtypes.Int64DType, np.int64().__reduce__()[0]]  # for a number of nodes that is an np.int64
    allowed_already = torch.serialization.get_safe_globals()  # `safe_globals` would disallow these as it ends
    try:
        with torch.serialization.safe_globals([kind for kind in pygs + numpys if kind not in allowed_already]):
            return PygNodePropPredDataset(name, str(root))
    except (urllib.error.URLError, ConnectionError, TimeoutError) as error:
        url = f"{URL}/{ARCHIVES.get(name, name.removeprefix('ogbn-'))}.zip"
        advice = by_hand(url, root / name.replace("-", "_"))
        raise InputError(f"Cannot download {name} ({error}). {advice}") from error
