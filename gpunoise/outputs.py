"""Writing files so that nothing can be lost: they appear complete, or not at all."""

import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

UNFINISHED = ".partial"
"""Ends the name of the folder in which an output grows. Only a kill leaves one behind."""
_ON_WINDOWS = os.name == "nt"


def check_output(path: Path, overwrite: bool, inputs: Sequence[Path] = ()) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    for source in inputs:
        if path.exists() and source.exists() and path.samefile(source):
            raise ValueError(f"{path} is the input, which is never replaced. Choose another name.")
        here, there = path.resolve(), source.resolve()
        if here.is_relative_to(there) or there.is_relative_to(here):
            raise ValueError(f"{path} overlaps the input {source}. Choose another name.")
    if path.is_dir() and not is_zarr(path):
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"The folder {path.parent} is not writable. Choose another.")


def is_zarr(path: Path) -> bool:
    """Whether `path` is a Zarr store, the one kind of folder that counts as a file."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def require_space(path: Path, needed: int) -> None:
    """Refuse to begin on `path` if its disk has less than `needed` bytes free."""
    free = shutil.disk_usage(path.parent).free
    if needed > free:
        raise OSError(
            f"Cannot write {path}: it takes {needed / 1e6:,.1f} MB, and the disk has "
            f"{free / 1e6:,.1f} MB of free space. Make room, or choose another disk."
        )


def try_space(scratch: Path, needed: int) -> None:
    """Take `needed` bytes and give them back, which also meets quotas and limits on file size."""
    with scratch.open("xb") as stream:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(stream.fileno(), 0, needed)
        else:
            stream.truncate(needed)
    scratch.unlink()


@contextlib.contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    """Turn what a library raises when the disk fails into one line about `path`."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if number and number > 0 else str(error.__cause__ or error)
        reason = " ".join(reason.split())
        raise OSError(f"Cannot write {path} ({reason}). Check the disk's free space.") from None


@contextlib.contextmanager
def staging(paths: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """A stand-in for each of `paths`, which share a folder and take its place on a clean exit.

    The last path is what makes the others readable, such as a header, so it is the first to go
    and the last to come. A path whose stand-in was not made is removed: it told of the old file.
    """
    main = paths[-1]
    check_output(main, overwrite)
    folder = main.with_name(f"{main.name[:40]}.{secrets.token_hex(4)}{UNFINISHED}")
    with explaining_failure(main):
        # On Windows, files take a private folder's permissions with them when they move out.
        folder.mkdir(0o777 if _ON_WINDOWS else 0o700)
    try:
        stand_ins = [folder / f"{number}{UNFINISHED}" for number in range(len(paths))]
        yield stand_ins
        with explaining_failure(main):
            for stand_in in stand_ins:
                _flush(stand_in)
        for path in paths:
            check_output(path, overwrite)  # a file may have appeared during a long run
        for stand_in, path in zip(stand_ins, paths, strict=True):
            _take_permissions(stand_in, path if path.exists() else main)
        _swap(stand_ins, paths)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Where to write one file that is to appear at `path` once it is complete."""
    with staging([path], overwrite) as (stand_in,), explaining_failure(path):
        yield stand_in


def _flush(path: Path) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())


def _take_permissions(new: Path, old: Path) -> None:
    """Nobody may do more with a file than they could with the one that it replaces."""
    if not (new.exists() and old.exists()):
        return
    before = old.stat()
    mode = stat.S_IMODE(before.st_mode) & (0o7777 if new.is_dir() else 0o666)
    if before.st_gid != new.stat().st_gid:
        try:
            os.chown(new, -1, before.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG
    if new.is_dir() and not old.is_dir():
        mode |= stat.S_IRWXU | (mode & 0o044) >> 2  # whoever could read the file can enter
    with contextlib.suppress(OSError):  # some file systems have no permissions
        new.chmod(mode)


def _swap(stand_ins: Sequence[Path], paths: Sequence[Path]) -> None:
    """Move the new files in. If that is interrupted, the old ones return."""
    if len(paths) == 1 and stand_ins[0].is_file() and not paths[0].is_dir():
        stand_ins[0].replace(paths[0])
        return
    pairs = list(zip(stand_ins, paths, strict=True))
    moves = [(old, new.with_suffix(".old")) for new, old in pairs[::-1] if os.path.lexists(old)]
    moves += [(new, old) for new, old in pairs if new.exists()]
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in moves[::-1]:
            if os.path.lexists(target) and not os.path.lexists(source):
                target.rename(source)
        raise
