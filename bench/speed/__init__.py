"""The speed benchmarks, for pytest-benchmark. docs/benchmarks.md has the commands."""
