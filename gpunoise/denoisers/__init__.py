"""The denoisers, each written once against an array namespace and the primitives in ops."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps of it that are done, and how many it has at most."""
