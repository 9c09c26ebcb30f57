"""Benchmarks. In a checkout, `python -m bench` measures quality and `pytest bench/speed` time."""
