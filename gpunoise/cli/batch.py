"""Which files a denoise command means, and doing them one after another."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpunoise.cli import failures
from gpunoise.cli.job import Job, denoise_file
from gpunoise.cli.settings import Settings
from gpunoise.io import envi_names, formats, product_files
from gpunoise.outputs import is_zarr
from gpunoise.pipeline.layers import EXTRAS, wanted_extras


def run(
    sources: Sequence[Path],
    output: str,
    ending: str | None,
    besides: Mapping[str, Path],
    settings: Settings,
) -> None:
    """`besides` are the further outputs, by the names of their options."""
    settings.check()
    wanted_extras(settings.method, **{name: name in besides for name in EXTRAS})
    target = Path(output)
    into_folder = _is_folder(target) or (output.endswith(("/", os.sep)) and not _is_file(target))
    if len(sources) == 1 and not _is_folder(sources[0]) and not into_folder:
        if ending is not None:
            raise ValueError(
                f"--format is for a folder OUT. The ending of {target} gives its format."
            )
        denoise_file(Job(sources[0], target, besides), settings, [], choose_device=True)
        return
    jobs = _jobs(_files(sources, settings.files), target, ending, besides)
    settings = settings.on_chosen_device()
    for folder in (target, *besides.values()):
        folder.mkdir(parents=True, exist_ok=True)
    # No output may land on any input of the batch, nor on an earlier output.
    taken = [file for job in jobs for file in _belonging(job.source)]
    failed = []
    for number, job in enumerate(jobs, 1):
        print(f"[{number}/{len(jobs)}] {failures.printable(str(job.source))}", flush=True)
        try:
            taken += denoise_file(job, settings, taken)
        except Exception as error:  # even a bug in one file's handling spares the others
            unexpected = "" if isinstance(error, failures.EXPECTED) else f"{type(error).__name__}: "
            print(f"Error: {unexpected}{failures.in_words(error)}", file=sys.stderr)
            failed.append(job.source.name)
    if failed:
        raise ValueError(f"{len(failed)} of {len(jobs)} files failed: {', '.join(failed)}.")
    print(f"Done:   {len(jobs)} file{'s' * (len(jobs) > 1)} in {target}")


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path)


def _is_file(path: Path) -> bool:
    """Whether `path` is a file, or is named like one."""
    named = formats.format_by_suffix(path) is not None or path.suffix.lower() == ".html"
    return not _is_folder(path) and (named or path.exists())


def _belonging(path: Path) -> list[Path]:
    """`path`, and for ENVI the other file of the pair."""
    if not path.is_file() or formats.format_of(path) != formats.ENVI:
        return [path]
    if envi_names.is_header(path):
        return [path, *envi_names.data_beside(path)]
    return [path, *filter(None, [envi_names.header_beside(path)])]


def _files(sources: Sequence[Path], of_options: Sequence[Path]) -> list[Path]:
    """The scenes in folders and the files named, each once, even if it is a header and data."""
    files, no_scenes = list[Path](), {path.resolve() for path in of_options}
    for source in sources:
        if not _is_folder(source):
            files += product_files.cube_files(source)
            continue
        inside = [path for path in sorted(source.iterdir()) if _is_scene(path)]
        inside = [path for path in inside if path.resolve() not in no_scenes]
        if not inside:
            raise ValueError(f"The folder {source} holds no file of a known format.")
        files += inside
    # A header goes with its data, or with the TIFF that it describes.
    data = (path for path in files if not envi_names.is_header(path) and path.is_file())
    headers = {path: envi_names.header_beside(path) for path in data}
    described = {
        header.resolve()
        for path, header in headers.items()
        if header and (path in envi_names.data_beside(header) or not envi_names.data_beside(header))
    }
    once = {path.resolve(): path for path in files if path.resolve() not in described}
    return list(once.values())


def _is_scene(path: Path) -> bool:
    if path.name.startswith(".") or (format := formats.format_of(path)) is None:
        return False
    if format != formats.ENVI or formats.format_by_suffix(path):
        return True
    # Statistics and notes also have a header beside them, so data must be named like it.
    return any(path.name == header.stem for header in _belonging(path)[1:])


def _jobs(
    files: Sequence[Path],
    folder: Path,
    ending: str | None,
    besides: Mapping[str, Path],
) -> list[Job]:
    folders = {"OUT": folder} | {f"--{option}": path for option, path in besides.items()}
    used: dict[Path, str] = {}
    for name, path in folders.items():
        if _is_file(path):
            raise ValueError(
                f"With many files, or a folder, {name} must be a folder, and not {path}."
            )
        if name != "--report" and (other := used.setdefault(path.resolve(), name)) != name:
            raise ValueError(
                f"{name} must be another folder than {other}, since the names are the same."
            )
    if ending is not None:
        ending = "." + {"envi": "hdr", "geotiff": "tif", "netcdf": "nc"}.get(
            ending.lower(), ending.lower().lstrip(".")
        )
        if formats.format_by_suffix(Path(f"name{ending}")) is None:
            raise ValueError(f"Unknown --format {ending[1:]!r}. Choose one of: {formats.ENDINGS}.")
    jobs = []
    for file in files:
        stem = file.stem if formats.format_by_suffix(file) else file.name
        # JPEG would put errors of its own in place of the noise.
        own = stem + ".png" if file.suffix.lower() in (".jpg", ".jpeg") else file.name
        name = stem + ending if ending else own
        cube = stem + ".tif" if formats.is_picture(Path(name)) else name
        further = {
            option: path / (f"{name}.html" if option == "report" else cube)
            for option, path in besides.items()
        }
        jobs.append(Job(file, folder / name, further))
    return jobs
