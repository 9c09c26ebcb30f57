"""The registry of denoising methods. Each is loaded on first use, so that listing them is quick."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpunoise.methods.interface import Method

METHODS = {
    "auto": "auto.method.Auto",
    "bgmm-tucker": "tucker.method.BgmmTucker",
    "nmog-tucker": "tucker.method.NmogTucker",
    "bm3d": "bandwise.method.Bm3d",
    "epll-gmm": "bandwise.method.EpllGmm",
    "epll-lmm": "bandwise.method.EpllLmm",
    "epll-ggmm": "bandwise.method.EpllGgmm",
}
"""Each method's name, and where its class is below this package."""


def method_class(name: str) -> "type[Method[Any]]":
    """The class of the method `name`. Its fields are the method's settings."""
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"Unknown method {name!r}. Choose one of: {', '.join(METHODS)}.")
    module, _, attribute = METHODS[name].rpartition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)


def setting_names(name: str) -> list[str]:
    """The settings that the method `name` takes."""
    return [field.name for field in dataclasses.fields(method_class(name)) if field.init]


def configure(name: str, settings: Mapping[str, Any]) -> "Method[Any]":
    """The method `name` with these `settings`, checked as far as can be without the data."""
    own = setting_names(name)
    for setting in sorted(set(settings) - set(own)):
        takers = [other for other in METHODS if setting in setting_names(other)]
        elsewhere = ""
        if takers:
            elsewhere = (
                f" {setting} is only for {', '.join(map(repr, takers))}: pass method={takers[0]!r}."
            )
        raise TypeError(
            f"The method {name!r} has no setting {setting}. Its own are {', '.join(own)}."
            + elsewhere
        )
    return method_class(name)(**settings)
