"""What `--feature-file` gives: an array in the nodes' order, or lists by id."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sagehop.graph.tables.column import Column
from sagehop.graph.tables.encoders import ArrayEncoder, Encoder, column_encoder
from sagehop.graph.tables.keyed_features import propose_keyed
from sagehop.graph.tables.keyed_lists import KeyedLists
from sagehop.graph.tables.nodes import Nodes
from sagehop.graph.tables.notation import Notation
from sagehop.graph.tables.reading import files
from sagehop.graph.tables.request import NodeRequest
from sagehop.graph.tables.schema import Degree, Feature, File, NodeSchema
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import as_path


class FeatureFile:
    """It gives one encoder, or none if the request has no such file. `keyed` is None unless it has lists by id."""

    def __init__(self, request: NodeRequest, nodes: Nodes, scratch: Path) -> None:
        self._source = source = request.feature_file
        self._nodes = nodes
        self._column: Column | None = None
        self.keyed: KeyedLists | None = None
        if isinstance(source, Mapping):
            self.keyed = KeyedLists(source, request.options, nodes, scratch)
        elif isinstance(source, str | os.PathLike) and files.is_json(as_path(source)):
            self.keyed = KeyedLists(as_path(source), request.options, nodes, scratch)
        elif source is not None and not nodes.has_table:
            raise InputError("Nodes with no table have no order for an array to follow. Give lists by id, in JSON.")

    def join(self) -> None:
        """Call it once all the nodes are known."""
        if self.keyed:
            self._column = self.keyed.join()

    def proposed_encoders(self, asked: str | None, notation: Notation, period: np.ndarray | None) -> list[Encoder]:
        """`asked` is as in `propose_feature`. `period` is a mask of the nodes that decide, or None if all do."""
        if self.keyed and self._column:
            hashes = self._nodes.index.hashes if period is None else self._nodes.index.hashes[period]
            if not len(hashes):
                raise InputError(f"No node of {self.keyed.label} is in the training period. Leave that file out.")
            feature = propose_keyed(self._column.among(period), self.keyed.label, hashes, asked)
            return [column_encoder(feature, self._column, notation)]
        if asked:
            raise InputError(f"--{asked} feature-file applies only to a --feature-file of lists by id.")
        return self._array_encoders()

    def encoders_like(self, like: NodeSchema, notation: Notation) -> list[Encoder]:
        expected = [feature for feature in like.features if not (feature.column or isinstance(feature, Degree))]
        if self._column is None:
            given = self._array_encoders()
            if expected == [encoder.feature for encoder in given]:
                return given
        elif expected and not isinstance(expected[0], File):
            return [column_encoder(expected[0], self._column, notation)]
        cure = "Pass one of that kind." if expected else "Leave it out."
        raise InputError(f"The run's graph had {_described(expected)}. {cure}")

    def _array_encoders(self) -> list[Encoder]:
        return [] if self._source is None else [ArrayEncoder(self._source, self._nodes.listed)]


def _described(features: list[Feature]) -> str:
    if not features:
        return "no --feature-file"
    if isinstance(features[0], File):
        return f"a --feature-file of {features[0].width} columns"
    return "a --feature-file of lists by id, in JSON"
