"""The streamed form of each method in the table."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpunoise import api
from gpunoise.denoisers.tucker.settings import Settings
from gpunoise.scenes.auto import Auto
from gpunoise.scenes.method import Method
from gpunoise.scenes.source import Source
from gpunoise.scenes.tucker import Tucker


def streamed(method: str, settings: dict[str, Any], source: Source) -> Method:
    """Refuses what the method would refuse, before anything is read."""
    bands = source.shape[2]
    # A constant cube comes straight back, once its settings have been checked.
    general = {
        name: value for name, value in settings.items() if name != "ranks" or method == "auto"
    }
    api.denoise(np.zeros((1, 1, bands)), method, channel_axis=2, **general)
    if method == "auto":
        given = api.given_noise(settings.get("noise"), settings.get("sigma"), bands)
        return Auto(given, settings.get("effort", Auto.effort), settings.get("fill", False))
    chosen = Settings(**settings)
    chosen = replace(chosen, bounds=None) if method == "nmog-tucker" else chosen
    chosen.check(source.shape)
    return Tucker(chosen)
