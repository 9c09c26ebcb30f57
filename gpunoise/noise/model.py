"""What is known of a sensor's noise, in the data's own units, and its JSON form."""

import json
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.noise import grain
from gpunoise.noise.factors import LAGS
from gpunoise.noise.variance import VarianceLaw
from gpunoise.outputs import replacing

FORMAT, VERSION = "gpunoise noise model", 2

_ANY, _NOT_NEGATIVE, _SHARE, _CORRELATION = (-np.inf, np.inf), (0, np.inf), (0, 1), (-1, 1)
_BAND_FIELDS: dict[str, tuple[tuple[int, ...], Any, tuple[float, float]]] = {
    # The shape for one band, the value that means "none", and the limits.
    "sigma": ((), 0.0, _NOT_NEGATIVE),
    "variance_curve": ((3,), 0.0, _ANY),
    "signal_mean": ((), 0.0, _ANY),
    "dark_level": ((), np.nan, _ANY),
    "outlier_share": ((), 0.0, _SHARE),
    "outlier_range": ((2,), (-np.inf, np.inf), _ANY),
    "stuck_share": ((), 0.0, _SHARE),
    "stuck_at": ((2,), np.nan, _ANY),
    "stripes": ((2,), 0.0, _NOT_NEGATIVE),
    "clipped_at": ((2,), (-np.inf, np.inf), _ANY),
    "truncated_at": ((2,), (-np.inf, np.inf), _ANY),
    "band_correlation": ((LAGS,), 0.0, _CORRELATION),
}


def _length(values: Any, axis: int = 0) -> int:
    """Along an `axis` of nested lists or an array, or 0 if they have no such axis."""
    shape = np.shape(np.array(values, object))
    return shape[axis] if len(shape) > axis else 0


@dataclass(frozen=True, eq=False, repr=False)
class NoiseModel:
    """NumPy arrays whose first axis is the bands, unless noted. Idle bands have σ = 0."""

    sigma: HostArray
    """The root mean square of the noise over the scene, without outliers and stripes."""
    variance_curve: HostArray
    """(bands, 3): the variance at a signal x is a + b d + c d², where d = x − `signal_mean`."""
    signal_mean: HostArray
    outlier_share: HostArray
    """The share of values that say nothing of the signal, stuck ones aside."""
    outlier_range: HostArray
    """(bands, 2): where they fall."""
    stuck_share: HostArray
    """The share of values that are in dead lines or repeat one of `stuck_at`."""
    stuck_at: HostArray
    """(bands, 2), or NaN."""
    stripes: HostArray
    """(bands, 2): the root mean square offset of the rows, and of the columns."""
    clipped_at: HostArray
    """(bands, 2): the lower and the upper limit, infinite on an open side."""
    truncated_at: HostArray
    band_correlation: HostArray
    """(bands, 3 or more): of the noise with that of the first, second, ... active band before."""
    pixel_correlation: HostArray
    """(2, 2): of the noise with that 1 and 2 pixels below, then 1 and 2 pixels beside."""
    subspace_size: int
    """How many spectra the scene was found to be made of."""
    dark_level: HostArray = None  # type: ignore[assignment]
    """The signal below which the variance falls no further, or NaN."""
    grain: HostArray = None  # type: ignore[assignment]
    """(1 or 3, 7): the shares of the variance that are white, and blurred by Gaussians of 0.35,
    0.5, 0.7, 1, 1.5 and 2.2 pixels. Three rows are for luminance and the two chrominances."""

    def __post_init__(self) -> None:
        bands = len(np.atleast_1d(self.sigma))
        layout = {name: ((bands, *rule[0]), *rule[1:]) for name, rule in _BAND_FIELDS.items()}
        for name, none in (("dark_level", np.full(bands, np.nan)), ("grain", grain.WHITE)):
            if getattr(self, name) is None:
                object.__setattr__(self, name, none)
        rows = 3 if _length(self.grain) == 3 else 1
        layout["grain"] = (rows, len(grain.WIDTHS)), 0.0, _NOT_NEGATIVE
        reach = max(_length(self.band_correlation, 1), LAGS)
        layout["band_correlation"] = (bands, reach), 0.0, _CORRELATION
        layout["pixel_correlation"] = (2, 2), 0.0, _CORRELATION
        for name, (shape, none, (low, high)) in layout.items():
            try:
                values = np.array(getattr(self, name), np.float64)
            except (TypeError, ValueError):
                raise ValueError(f"The noise model's {name} must be an array of numbers.") from None
            if values.shape != shape:
                raise ValueError(f"The noise model's {name} has shape {values.shape}, not {shape}.")
            if not np.isfinite(none).all():
                values = np.where(np.isfinite(values), values, none)
            elif not (np.isfinite(values) & (values >= low) & (values <= high)).all():
                raise ValueError(f"The noise model's {name} must be finite, from {low} to {high}.")
            object.__setattr__(self, name, values)
        for name in ("outlier_range", "clipped_at", "truncated_at"):
            if (np.diff(getattr(self, name)) <= 0).any():
                raise ValueError(f"The noise model's {name} must have its lower limit first.")
        if not isinstance(self.subspace_size, int):
            raise ValueError("The noise model's subspace_size must be an integer.")

    @classmethod
    def of_bands(
        cls, bands: int, active: HostArray, subspace_size: int = 0, **known: Any
    ) -> "NoiseModel":
        """A model with the `known` fields, which cover the `active` bands, and no other noise."""
        values = {"pixel_correlation": known.get("pixel_correlation", np.zeros((2, 2)))}
        values["grain"] = known.get("grain", grain.WHITE)
        for name, (shape, none, _) in _BAND_FIELDS.items():
            shape = (
                np.shape(known[name])[1:] if name in known and name == "band_correlation" else shape
            )
            values[name] = np.full((bands, *shape), none)
            values[name][active] = known.get(name, none)
        return cls(subspace_size=subspace_size, **values)

    @classmethod
    def of_sigma(cls, sigma: HostArray, bands: int) -> "NoiseModel":
        """White Gaussian noise with one `sigma`, or one for each band. NaN leaves it open."""
        numbers = sigma.dtype.kind in "iuf" and sigma.shape in ((), (1,), (bands,))
        if not numbers or (sigma < 0).any() or np.isinf(sigma).any() or np.isnan(sigma).all():
            raise ValueError(
                f"sigma must be a finite number of at least 0, or {bands} of them: one for each "
                "band, in the data's own units."
            )
        # Zero stands for an idle band, so a band without noise gets the least that there is.
        sigma = np.nan_to_num(np.maximum(np.broadcast_to(sigma, bands).astype(float), 1e-150))
        return cls.white(bands, np.arange(bands), sigma)

    @classmethod
    def white(cls, bands: int, active: HostArray, sigma: HostArray, **known: Any) -> "NoiseModel":
        """Noise of a constant level `sigma` in each of the `active` bands."""
        curve = np.outer(sigma**2, [1, 0, 0])
        return cls.of_bands(bands, active, sigma=sigma, variance_curve=curve, **known)

    @property
    def depends_on_signal(self) -> bool:
        """Whether the variance follows the signal, as that of photons and speckle does."""
        return bool(self.variance_curve[:, 1:].any())

    def findings(self) -> list[str]:
        """Each kind of noise that was found besides the Gaussian, in a few words."""
        counts = {
            "outliers": self.outlier_share > 1e-3,
            "stuck values or dead lines": self.stuck_share > 0,
            "stripes along rows": self.stripes[:, 0] > 0,
            "stripes along columns": self.stripes[:, 1] > 0,
            "clipping": np.isfinite(self.clipped_at).any(axis=1),
            "truncation": np.isfinite(self.truncated_at).any(axis=1),
        }
        bands = len(self.sigma)
        whole = {
            "depends on the signal": self.depends_on_signal,
            "shared between bands": self.band_correlation.any(),
            "shared between pixels": self.pixel_correlation.any() or self.grain[:, 1:].any(),
        }
        return [name for name, found in whole.items() if found] + [
            name + f" in {found.sum()} of {bands} bands" * (bands > 1)
            for name, found in counts.items()
            if found.any()
        ]

    def law(self, bands: HostArray) -> VarianceLaw:
        """The variance of these `bands` against their signal."""
        return VarianceLaw.of_curve(
            self.variance_curve[bands].T, self.signal_mean[bands], self.dark_level[bands]
        )

    def summary(self) -> str:
        """The bands, the level and the findings, in one line."""
        parts = [f"{len(self.sigma)} bands", f"median sigma {np.median(self.sigma):.4g}"]
        parts += [f"subspace of {self.subspace_size}"] * (self.subspace_size > 0)
        return ", ".join(parts + self.findings())

    def __repr__(self) -> str:
        return f"<NoiseModel: {self.summary()}>"

    def to_json(self) -> str:
        """Strict JSON, with a field on each line. Infinities and NaN are null."""
        content: dict[str, Any] = {"format": FORMAT, "version": VERSION}
        for field in fields(self):
            values = np.asarray(getattr(self, field.name))
            plain = values.astype(object)
            plain[~np.isfinite(values)] = None
            content[field.name] = plain.tolist()
        lines = (f' "{name}": {json.dumps(value)}' for name, value in content.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> "NoiseModel":
        """The model that `to_json` wrote."""
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"The noise model is not valid JSON ({error}). Save it again."
            ) from None
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError(f'This is not a noise model: its "format" is not "{FORMAT}".')
        if content.get("version") == 1:  # which knew neither of these
            content |= {"dark_level": None, "grain": None}
        elif content.get("version") != VERSION:
            raise ValueError(
                f"The noise model has version {content.get('version')!r}, and this gpunoise reads "
                f"versions up to {VERSION}. Upgrade gpunoise, or fit the model again."
            )
        if absent := [field.name for field in fields(cls) if field.name not in content]:
            raise ValueError(f"The noise model lacks {', '.join(absent)}. Save it again.")
        return cls(**{field.name: content[field.name] for field in fields(cls)})

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write `to_json` to `path`. A file already there is replaced only by a complete one."""
        with replacing(Path(path), overwrite) as stand_in:
            stand_in.write_text(self.to_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "NoiseModel":
        """The model that `save` wrote to `path`."""
        return cls.from_json(Path(path).read_bytes())
