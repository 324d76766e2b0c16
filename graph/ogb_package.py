"""The datasets of OGB that `load_dataset` does not know, as the ogb package reads them."""

import urllib.error
from typing import TYPE_CHECKING

import numpy as np
import torch

from sagehop.graph.datasets import downloads
from sagehop.graph.ogb import DATASETS, URL, by_hand, folder_of
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike

if TYPE_CHECKING:
    from ogb.nodeproppred import PygNodePropPredDataset


def pyg_dataset(name: str, data_root: PathLike | None = None) -> "PygNodePropPredDataset":
    """OGB's `PygNodePropPredDataset`, for `Graph.from_pyg(dataset[0], **dataset.get_idx_split())`.

    Made directly, it fails in `torch.load`, which refuses the classes in the file that ogb has just saved.
    Here those classes, which only hold data, are allowed for the one call, and all others are still refused.

    Args:
        name: Such as `ogbn-proteins`.
        data_root: Where downloads lie, as OGB lays them out. By default our cache folder.
    """
    from ogb.nodeproppred import PygNodePropPredDataset
    from torch_geometric.data.data import Data, DataEdgeAttr, DataTensorAttr
    from torch_geometric.data.storage import GlobalStorage

    root = downloads(data_root)
    pyg_classes = [Data, DataEdgeAttr, DataTensorAttr, GlobalStorage]
    # ogb saves the number of nodes as an np.int64, which a pickle makes again with these.
    make_scalar = np.int64().__reduce__()[0]
    numpy_classes = [np.dtype, np.dtypes.Int64DType, make_scalar]
    allowed_already = torch.serialization.get_safe_globals()  # `safe_globals` would disallow these as it ends
    to_allow = [kind for kind in pyg_classes + numpy_classes if kind not in allowed_already]
    try:
        with torch.serialization.safe_globals(to_allow):
            return PygNodePropPredDataset(name, str(root))
    except (urllib.error.URLError, ConnectionError, TimeoutError) as error:
        archive = DATASETS[name.lower()].archive if name.lower() in DATASETS else name.removeprefix("ogbn-")
        url = f"{URL}/{archive}.zip"
        advice = by_hand(url, folder_of(name, root))
        raise InputError(f"Cannot download {name} ({error}). {advice}") from error
