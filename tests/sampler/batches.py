"""What the tests of loaders compare batches by."""


def contents(batch):
    """All of a `Batch`, as plain lists."""
    return {
        "seeds": batch.seeds.tolist(),
        "n_id": batch.n_id.tolist(),
        "blocks": [(block.indptr.tolist(), block.indices.tolist()) for block in batch.blocks],
    }


def epoch_contents(batches):
    return [contents(batch) for batch in batches]
