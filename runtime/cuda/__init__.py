"""Choosing a GPU, compiling its kernels with Triton, and replaying them."""
