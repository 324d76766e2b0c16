"""Compiling and launching the CPU's kernels, with Numba."""
