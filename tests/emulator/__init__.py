"""A stand-in for CuPy that runs the real launch code and the real .cu files on the CPU."""
