"""Which header and which data file belong together."""

from pathlib import Path

DATA_SUFFIXES = (".img", ".dat", ".raw", ".bsq", ".bil", ".bip", ".bin", ".hyspex", ".envi")


def is_header(path: Path) -> bool:
    return path.suffix.lower() == ".hdr"


def header_beside(data: Path) -> Path | None:
    """a.img.hdr comes before a.hdr, as in GDAL."""
    names = (stem + suffix for stem in (data.name, data.stem) for suffix in (".hdr", ".HDR"))
    return next((path for name in names if (path := data.with_name(name)).is_file()), None)


def data_beside(header: Path, size: int | None = None) -> list[Path]:
    """The files that `header` may describe. One of an unusual ending must have this `size`."""
    found = [
        path
        for path in sorted(header.parent.iterdir())
        if header.stem in (path.name, path.stem) and path.is_file() and not is_header(path)
        if (own := header_beside(path)) is None or not header.exists() or own.samefile(header)
    ]
    usual = [p for p in found if p.name == header.stem or p.suffix.lower() in DATA_SUFFIXES]
    exact = [path for path in usual or found if path.stat().st_size == size]
    return exact or usual


def names_to_write(path: Path, suffix: str, inputs: tuple[Path, ...]) -> tuple[Path, Path]:
    """The data file and the header for an output named by either. `suffix` ends a new data file."""
    if is_header(path):
        bare = path.with_suffix("")
        usual = bare if bare.suffix.lower() in DATA_SUFFIXES else Path(f"{bare}{suffix}")
        data, header = next(iter(data_beside(path) if path.exists() else ()), usual), path
    else:
        data, header = path, header_beside(path) or path.with_suffix(".hdr")
    if header.exists() and any(file.exists() and header.samefile(file) for file in inputs):
        if path == header or (path.exists() and any(map(path.samefile, inputs))):
            return data, header  # refused as the input itself
        raise ValueError(
            f"{path} would share {header} with the input, whose header is never replaced. "
            "Choose another name."
        )
    others = [file for file in data_beside(header) if file != data] if path.parent.is_dir() else []
    if others:
        raise ValueError(
            f"{data} would share {header} with {others[0]}. Choose another name, or remove that."
        )
    return data, header
