"""What a model's file says of a `TypedGraphSAGE`, beside what it says of every model."""

import json

from sagehop.graph.shape import GraphShape
from sagehop.model import TypedGraphSAGE
from sagehop.model.scaling import FeatureScaling
from sagehop.runtime.disk.manifest import Json
from sagehop.train.answering import Batching
from sagehop.train.job import Job

SHAPE = "shape"  # the key that marks such a file


def described(model: TypedGraphSAGE, job: Job) -> dict[str, str]:
    config = job.config
    arguments = {
        "hidden_channels": model.hidden_channels,
        "num_layers": model.num_layers,
        "out_channels": model.out_channels,
        "dropout": model.dropout,
        "aggr": model.aggr,
        "norm": None if config.norm == "none" else config.norm,
        "residual": config.residual,
        "degree": config.degree,
        "time_unit": model.time_unit,
        "id_embeddings": {name: embedding.weight.shape for name, embedding in model.embeddings.items()},
        "ids_with_features": len(model.id_features) > 0,
    }
    fields = {
        SHAPE: model.shape.to_json(),
        "arguments": arguments,
        "scalings": {name: scaling.to_json() for name, scaling in job.scalings.items()},
        "batching": job.batching.to_json(),
    }
    return {key: json.dumps(value) for key, value in fields.items()}


def rebuilt(metadata: dict[str, str], arguments: Json) -> tuple[TypedGraphSAGE, Batching]:
    """Without its weights."""
    shape = GraphShape.from_json(json.loads(metadata[SHAPE]))
    scalings = {name: FeatureScaling.from_json(fields) for name, fields in json.loads(metadata["scalings"]).items()}
    model = TypedGraphSAGE(shape, **arguments, scaling=scalings)
    return model, Batching.from_json(json.loads(metadata["batching"]), model)
