"""The streamed form of each method in the table."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpunoise import api
from gpunoise.denoisers.tucker.settings import Settings
from gpunoise.options import BANDWISE, given_noise
from gpunoise.scenes.auto import Auto
from gpunoise.scenes.bandwise import Bandwise
from gpunoise.scenes.method import Method
from gpunoise.scenes.source import Source
from gpunoise.scenes.tucker import Tucker


def streamed(method: str, settings: dict[str, Any], source: Source) -> Method:
    """Refuses what the method would refuse, before anything is read."""
    bands = source.shape[2]
    # A constant cube comes straight back, once its settings have been checked.
    general = {
        name: value for name, value in settings.items() if name != "ranks" or "tucker" not in method
    }
    api.denoise(np.zeros((1, 1, bands)), method, channel_axis=2, **general)
    given = given_noise(settings.get("noise"), settings.get("sigma"), bands)
    fill = bool(settings.get("fill"))
    if method == "auto":
        return Auto(given, settings.get("effort", Auto.effort), fill)
    if method in BANDWISE:
        return Bandwise(method, settings.get("prior"), given, fill)
    chosen = Settings(**settings)
    chosen = replace(chosen, bounds=None) if method == "nmog-tucker" else chosen
    chosen.check(source.shape)
    return Tucker(chosen)
