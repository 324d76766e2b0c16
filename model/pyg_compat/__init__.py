"""What the models have only for the sake of scripts that were written for PyG, and of torch's compilers."""
