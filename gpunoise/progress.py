"""How long-running work reports how far it has come."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps of it that are done, and how many it has at most."""


def silently(stage: str, done: int, total: int) -> None:
    """The default for `progress`."""
