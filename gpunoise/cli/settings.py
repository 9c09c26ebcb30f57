"""What a command was asked to do, for every file alike."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gpunoise
from gpunoise import io, methods
from gpunoise.api.denoising import Denoiser
from gpunoise.cli import terminal
from gpunoise.cli.selection import Selection
from gpunoise.engine.placement import Placement
from gpunoise.engine.source import Source
from gpunoise.io import Scene
from gpunoise.io.spectra import files_of_spectra
from gpunoise.io.writing import as_dtype
from gpunoise.methods.interface import Method


@dataclass(frozen=True)
class Settings:
    selection: Selection
    method: str
    model: Denoiser | None
    keywords: dict[str, Any]
    """The method's own settings, but for `keep`."""
    keep: Path | None
    files: tuple[Path, ...]
    """Those that the options name, which no output may replace."""
    max_memory: str | None
    scheduler: str | None
    device: str
    overwrite: bool
    dtype: str | None = None

    @classmethod
    def of(
        cls,
        selection: Selection,
        method: str | None,
        keywords: dict[str, Any],
        *,
        noise: Path | None,
        prior: Path | None,
        keep: Path | None,
        model: Path | None = None,
        **others: Any,
    ) -> "Settings":
        """From the options as they were typed. `keywords` that are None were not given."""
        fitted = None if model is None else Denoiser.load(model)
        if fitted is not None and method not in (None, fitted.method):
            raise ValueError(
                f"{model} is a model for {fitted.method}, not {method}. Leave out --method."
            )
        loaded = {
            "noise": noise and gpunoise.NoiseModel.load(noise),
            "prior": prior and gpunoise.PatchPrior.load(prior),
        }
        given = {name: value for name, value in (keywords | loaded).items() if value is not None}
        files = *filter(None, (model, noise, prior)), *(files_of_spectra(keep) if keep else ())
        method = (method or "auto") if fitted is None else fitted.method
        return cls(selection, method, fitted, given, keep, files, **others)

    @property
    def configured(self) -> Method[Any]:
        """With a stand-in for the spectra to keep, which each scene has on its own bands."""
        keywords = self.keywords | ({"keep": [1]} if self.keep else {})
        if self.model is None:
            return methods.configure(self.method, keywords)
        return self.model.configured(keywords)

    def on_chosen_device(self) -> "Settings":
        return replace(self, device=terminal.choose_device(self.device, scheduler=self.scheduler))

    def check(self) -> None:
        """Refuse, once, what would fail for every file alike."""
        _ = self.configured, Placement(max_memory=self.max_memory), as_dtype(self.dtype or "f4")

    def for_scene(self, scene: Scene) -> "Settings":
        """With the spectra to keep on the bands of `scene`, if there is room to read that."""
        Placement(max_memory=self.max_memory).check_files(Source.of(scene))
        if self.keep is None:
            return self
        keywords = self.keywords | {"keep": io.read_spectra(self.keep, scene)}
        return replace(self, keywords=keywords, keep=None)

    @property
    def where(self) -> dict[str, Any]:
        return {"device": self.device, "max_memory": self.max_memory, "scheduler": self.scheduler}

    def denoise(self, scene: Scene, **arguments: Any) -> None:
        learning = partial(gpunoise.denoise, method=self.method)
        run = learning if self.model is None else self.model.apply
        run(scene, **self.where, **self.keywords, **arguments)
