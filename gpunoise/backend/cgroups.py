"""The memory that Linux's control groups leave to this process.

Containers, Slurm and systemd set such limits, and the machine's totals do not show them.
"""

import functools
import math
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
# Version 2 has the first two files, and version 1 the third. Above memory.high a job crawls.
_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
_USAGES = ("memory.current", "memory.usage_in_bytes")


def headroom(resident: int) -> float:
    """The bytes left under the tightest limit of this process's group and of those above it.

    `resident` is what the process holds, for a group that does not tell its usage.
    """
    left = math.inf
    for folder in _groups(_PROCESS):
        if limits := _numbers(folder, _LIMITS):
            usage = max(_numbers(folder, _USAGES), default=0)
            left = min(left, min(limits) - (usage - _page_cache(folder) if usage else resident))
    return max(left, 0)


@functools.cache
def _groups(process: Path) -> list[Path]:
    """The folders of the process's memory group and of its parents, in either version."""
    paths = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    folders = []
    for line in _lines(process / "mountinfo"):
        mount, _, system = line.partition(" - ")
        (root, place), (kind, *_, options) = mount.split()[3:5], system.split()
        if kind in paths and (kind == "cgroup2" or "memory" in options.split(",")):
            # A container sees only a part of the tree, which begins at `root`.
            inside = paths[kind].is_relative_to(root)
            own = paths[kind].relative_to(root) if inside else PurePosixPath()
            folders += [Path(place, group) for group in (own, *own.parents)]
    return folders


def _page_cache(folder: Path) -> int:
    """Counted as used, but given up on demand. Reading a large file fills a group with it."""
    counts = dict(line.split() for line in _lines(folder / "memory.stat"))
    names = ("active_file", "inactive_file")
    return sum(int(counts.get(f"total_{name}", counts.get(name, 0))) for name in names)


def _numbers(folder: Path, names: tuple[str, ...]) -> list[int]:
    """Of the files that exist, and do not say "max"."""
    return [int(line) for name in names for line in _lines(folder / name) if line.isdecimal()]


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    except OSError:
        return []
