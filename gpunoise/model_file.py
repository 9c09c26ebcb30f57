"""A fitted model as a .npz file of plain arrays and one JSON header. Nothing in it is pickled.

docs/models.md lists the arrays. They are the fields of `Coverage` and of the method's `Model`.
"""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpunoise import __version__, methods
from gpunoise.backend.arrays import HostArray
from gpunoise.methods.coverage import Coverage
from gpunoise.noise.model import NoiseModel
from gpunoise.outputs import replacing
from gpunoise.pipeline import Fitted

FORMAT, VERSION = "gpunoise denoiser", 1


class SavedModel(NamedTuple):
    method: str
    settings: dict[str, Any]
    fitted: Fitted


def save_model(
    path: Path, overwrite: bool, method: str, settings: dict[str, Any], fitted: Fitted
) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"gpunoise {__version__}",
        "method": method,
        "settings": {name: np.asarray(value).tolist() for name, value in settings.items()},
        "noise": None if fitted.model is None else json.loads(fitted.noise.to_json()),
    }
    parts: list[Any] = [fitted.coverage] + [fitted.model] * (fitted.model is not None)
    arrays = {
        field.name: getattr(part, field.name)
        for part in parts
        for field in fields(part)
        if field.metadata
    }
    with replacing(path, overwrite) as stand_in, stand_in.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, header=json.dumps(header), **arrays)


def load_model(path: Path) -> SavedModel:
    with path.open("rb") as stream:
        try:
            stored = np.lib.npyio.NpzFile(stream)
            header = json.loads(str(stored["header"]))
            if header["format"] != FORMAT:
                raise ValueError(f'its "format" is not "{FORMAT}"')
            if header["version"] == VERSION:
                return _version_1(header, stored)
        except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is not a whole model ({error.args[0]}). Make one with `gpunoise fit`, or "
                "with gpunoise.fit and save."
            ) from None
    raise ValueError(
        f"The model {path} has version {header['version']!r}, and this gpunoise reads version "
        f"{VERSION}. Upgrade gpunoise, or fit the model again."
    )


def _version_1(header: dict[str, Any], stored: Mapping[str, HostArray]) -> SavedModel:
    method, lengths = methods.configure(header["method"], header["settings"]), dict[str, int]()
    coverage, model = Coverage(**_arrays_of(Coverage, stored, lengths)), None
    if header["noise"] is not None:
        noise = NoiseModel.from_json(json.dumps(header["noise"]))
        model = method.model_type(noise, **_arrays_of(method.model_type, stored, lengths))
    fitted, bands = Fitted(coverage, model), np.r_[-1, coverage.active_bands, lengths["all bands"]]
    if len(fitted.noise.sigma) != lengths["all bands"] or (np.diff(bands) <= 0).any():
        raise ValueError("its parts disagree on the bands")
    settings = {name: getattr(method, name) for name in method.apply_settings}
    return SavedModel(header["method"], settings, fitted)


def _arrays_of(
    kind: Any, stored: Mapping[str, HostArray], lengths: dict[str, int]
) -> dict[str, Any]:
    """The stored fields of the dataclass `kind`, checked. `lengths` gains their named axes."""
    arrays = {}
    for field in fields(kind):
        if not (rule := field.metadata):
            continue
        array = stored[field.name]
        expected = [
            axis if isinstance(axis, int) else lengths.setdefault(axis, length)
            for axis, length in zip(rule["axes"], array.shape, strict=False)
        ]
        if array.ndim != len(rule["axes"]) or list(array.shape) != expected:
            raise ValueError(f"{field.name} has shape {array.shape}, not {rule['axes']}")
        if array.dtype.kind not in rule["kinds"] or (
            rule["finite"] and not np.isfinite(array).all()
        ):
            raise ValueError(f"{field.name} holds values that it cannot have")
        arrays[field.name] = array if array.ndim else array.item()
    return arrays
