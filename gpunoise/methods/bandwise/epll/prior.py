"""A mixture of generalised Gaussians over 8 × 8 patches, and its file."""

import functools
import os
import zipfile
import zlib
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.methods.bandwise.epll import discrepancy
from gpunoise.ops.block_energies import AREA
from gpunoise.ops.patch_mixture import AXES_AT_ONCE, Mixture
from gpunoise.outputs import replacing

KINDS = ("gmm", "lmm", "ggmm")
AXES = AREA - 1
"""A patch without its mean has this many."""
VERSION = 1
_SHIPPED = Path(__file__).parent / "priors"
_FLAT_BELOW = 1.0
"""Axes whose deviation is under this many times the noise's share one Gaussian variance."""


@dataclass(frozen=True, eq=False, repr=False)
class PatchPrior:
    """What `fit_patch_prior` learns, for `denoise(..., prior=)`. The arrays are NumPy's."""

    weights: HostArray
    """(components,): each one's share of the patches."""
    axes: HostArray
    """float16 (components, 63, 64): each one's principal axes, the strongest first."""
    scales: HostArray
    """(components, 63): the deviation λ along each axis, in a picture whose contrast is 1."""
    shapes: HostArray
    """(components, 63): the shape ν along each axis, from 0.3 to 2."""

    def __post_init__(self) -> None:
        count = len(np.atleast_1d(self.weights))
        expected = (count,), (count, AXES, AREA), (count, AXES), (count, AXES)
        for field, shape in zip(fields(self), expected, strict=True):
            values = getattr(self, field.name)
            if values.shape != shape or values.dtype.kind != "f" or not np.isfinite(values).all():
                raise ValueError(
                    f"The prior's {field.name} must be finite floats of shape {shape}."
                )
            values.flags.writeable = False  # tables made from them are kept
        if not (count and (self.weights > 0).all() and (self.scales > 0).all()):
            raise ValueError("A prior needs a component, and positive weights and scales.")
        axes = self.axes.astype(np.float32)
        if np.abs(axes @ axes.mT - np.eye(AXES, dtype=np.float32)).max() > 0.01:
            raise ValueError("The axes of each of the prior's components must be orthonormal.")
        if not np.isin(self.shapes, discrepancy.SHAPES).all():
            raise ValueError("The prior's shapes must be tenths from 0.3 to 2.")

    @property
    def kind(self) -> str:
        """One of `KINDS`: all shapes are Gaussian, all are Laplacian, or they are free."""
        if (self.shapes == discrepancy.GAUSSIAN).all():
            return "gmm"
        return "lmm" if (self.shapes == discrepancy.LAPLACIAN).all() else "ggmm"

    def __repr__(self) -> str:
        return f"<PatchPrior: {self.kind}, {len(self.weights)} components>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .npz file. A file already at `path` is replaced only by a complete one."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        with replacing(Path(path), overwrite=True) as partial, partial.open("wb") as stream:
            np.savez_compressed(stream, **arrays, patch_prior_version=VERSION)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "PatchPrior":
        """The prior that `save` wrote to `path`."""
        with Path(path).open("rb") as stream:
            try:
                stored = np.lib.npyio.NpzFile(stream)
                version = stored["patch_prior_version"].tolist()
                if version == VERSION:
                    return cls(*(stored[field.name] for field in fields(cls)))
            except (zipfile.BadZipFile, zlib.error, KeyError, ValueError) as error:
                raise ValueError(
                    f"{path} is not a whole patch prior ({error.args[0]}). Save one with "
                    "PatchPrior.save."
                ) from None
        raise ValueError(
            f"The prior {path} has version {version!r}, and this gpunoise reads version {VERSION}. "
            "Upgrade gpunoise, or fit the prior again."
        )

    @functools.cached_property
    def _orthonormal_axes(self) -> tuple[HostArray, HostArray]:
        """The axes and their transposes, square and free of float16's rounding."""
        axes = np.zeros((len(self.weights), AREA, AREA), np.float32)
        axes[:, :AXES] = self.axes
        axes -= axes.mean(axis=2, keepdims=True)
        axes = 1.5 * axes - 0.5 * (axes @ axes.mT) @ axes  # a step of Newton and Schulz
        return axes, np.ascontiguousarray(axes.mT)

    def against_noise(self, contrast: float) -> Mixture:
        """The mixture for a picture whose contrast is `contrast` times the noise's deviation."""
        scales = self.scales.astype(np.float64) * contrast
        ranks = -(-(scales > _FLAT_BELOW).sum(axis=1) // AXES_AT_ONCE) * AXES_AT_ONCE
        in_tail = np.arange(AXES) >= ranks[:, None]
        flat = in_tail.sum(axis=1)
        variance = 1 + (scales**2 * in_tail).sum(axis=1) / np.maximum(flat, 1)
        tail = np.where(flat > 0, 0.5 / variance, 0)
        constant = flat * np.log(2 * np.pi * variance) / 2 - np.log(self.weights)
        slopes, offsets = discrepancy.lines(scales, self.shapes)
        lines = np.zeros((len(ranks), slopes.shape[2], 2, AREA), np.float32)
        lines[:, :, 0, :AXES] = ((slopes - tail[:, None, None]) * ~in_tail[:, :, None]).mT
        lines[:, :, 1, :AXES] = (offsets * ~in_tail[:, :, None]).mT
        terms = np.c_[constant, tail].astype(np.float32)
        return Mixture(*self._orthonormal_axes, ranks.astype(np.int32), terms, lines)


@functools.cache
def shipped_prior(kind: str) -> PatchPrior:
    """The prior of photographs that comes with the package."""
    return PatchPrior.load(_SHIPPED / f"{kind}.npz")
