"""Products that come as a raster for each cube, with an XML file that describes the bands."""

import warnings
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.libraries import reading
from gpunoise.io.metadata import WAVELENGTH, as_number
from gpunoise.io.products import Match, recognise
from gpunoise.io.scene import Scene


def cube_files(path: Path) -> list[Path]:
    """The rasters that `path` describes if it is a product's XML file, and else itself."""
    if path.suffix.lower() != ".xml" or not path.is_file():
        return [path]
    found = [
        (bool(match.groups.get("last")), file)
        for file in path.parent.iterdir()
        if (match := recognise(file.name)) and _sidecar_name(match).lower() == path.name.lower()
    ]
    if not found:
        raise ValueError(f"{path} describes no image that lies beside it. Give the image itself.")
    return [file for _, file in sorted(found)]


def _sidecar_name(match: Match) -> str:
    return match.key(match.product.sidecar or "")


def completed(scene: Scene) -> Scene:
    """`scene` with what its product's XML file says, if it has one."""
    if scene.origin is None or (match := recognise(scene.files[0].name)) is None:
        return scene
    path, count = scene.files[0].with_name(_sidecar_name(match)), scene.shape[2]
    path = path if path.is_file() else path.with_suffix(path.suffix.lower())
    document = ElementTree.ElementTree(ElementTree.Element("absent"))
    if path.is_file():
        with reading(path):
            document.parse(path)

    def lookup(key: str) -> HostArray | None:
        texts = [(element.text or "").strip() for element in document.iterfind(key)]
        return np.array(texts) if texts else None

    listed, own = match.column(lookup, WAVELENGTH, count), scene.metadata.spectral_axis()[0]
    if listed is None and own is None:
        warnings.warn(
            f"The wavelengths of {scene.files[0].name} are unknown. Put its {path.name}, which "
            f"must list these {count} bands, beside it.",
            stacklevel=3,
        )
    # A file with other wavelengths of its own was made from the product, and only named like it.
    if listed is None or not (own is None or np.allclose(own, [*map(as_number, listed)], 1e-3)):
        return scene
    origin = replace(scene.origin, files=(*scene.files, path), product=match.product.name)
    return replace(scene, metadata=match.completed(scene.metadata, count, lookup), origin=origin)
