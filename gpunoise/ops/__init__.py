"""The hot primitives, a module each, with the numba body beside the CUDA launch."""
