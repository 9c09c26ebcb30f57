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
        if path.name == header.stem or not Path(f"{path}.hdr").is_file()
    ]
    usual = [p for p in found if p.name == header.stem or p.suffix.lower() in DATA_SUFFIXES]
    exact = [path for path in usual or found if path.stat().st_size == size]
    return exact or usual


def tiff_beside(header: Path) -> Path | None:
    """The TIFF that a header of the file type TIFF would describe."""
    names = (header.stem + suffix for suffix in ("", ".tif", ".tiff", ".TIF"))
    found = (path for name in names if (path := header.with_name(name)).is_file())
    return next((path for path in found if path.suffix.lower() in (".tif", ".tiff")), None)


def names_to_write(path: Path, suffix: str, inputs: tuple[Path, ...]) -> list[Path]:
    """The files of an output named by its header or its data: any old data, the data, the header.

    `suffix` ends the name of the data if `path` does not give it.
    """
    if is_header(path):
        bare = path.with_suffix("")
        data, header = (
            bare if bare.suffix.lower() in DATA_SUFFIXES else Path(f"{bare}{suffix}"),
            path,
        )
    elif len(inputs) > 1 and is_header(inputs[1]) and inputs[1].stem == inputs[0].name:
        data, header = path, Path(f"{path}.hdr")  # named as the input's is
    else:
        data, header = path, header_beside(path) or path.with_suffix(".hdr")
    if header.exists() and any(map(header.samefile, filter(Path.exists, inputs))):
        if path.exists() and any(map(path.samefile, filter(Path.exists, inputs))):
            return [data, header]  # refused as the input itself
        raise ValueError(
            f"{path} would share {header} with the input, whose header is never replaced. "
            "Choose another name."
        )
    sharing = data_beside(header) if path.parent.is_dir() else []
    others = [file for file in sharing if file != data]
    replaced_as_a_pair = path == header and header.exists() and len(sharing) == 1
    if others and not replaced_as_a_pair:
        raise ValueError(
            f"{data} would share {header} with {others[0]}. Choose another name, or remove that."
        )
    return [*others, data, header]
