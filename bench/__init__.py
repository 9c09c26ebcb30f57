"""Benchmarks. Run `python -m bench --help` in a checkout."""
