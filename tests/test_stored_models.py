"""Models in version 1 of the stored format, which every later release must open whole."""

from pathlib import Path

import numpy as np
import pytest

import gpunoise as gn
from tests.ways import error_left

FOLDER = Path(__file__).parent / "data"
KINDS = {
    "auto-cube": ("auto", 20),
    "auto-picture": ("auto", 3),
    "tucker": ("bgmm-tucker", 20),
    "bm3d": ("bm3d", 3),
    "epll": ("epll-gmm", 3),
}


def scene(bands):
    """What the files were fitted on. It is a formula, so that no library's change can alter it."""
    down, across, band = np.ogrid[:40, :36, :bands]
    clean = 0.5 + 0.2 * np.sin(down / 5) * np.cos(band / 7) + 0.2 * (across > 17) * np.sin(band / 4)
    noisy = clean + 0.05 * np.random.RandomState(0).standard_normal(clean.shape)
    return clean, noisy


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_version_1_opens_whole_and_denoises(tmp_path, kind):
    (method, bands), path = KINDS[kind], FOLDER / f"denoiser-v1-{kind}.npz"
    model, (clean, noisy) = gn.Denoiser.load(path), scene(bands)
    assert model.method == method
    np.testing.assert_allclose(model.noise.sigma, 0.05, rtol=0.2)
    assert error_left(clean, noisy, model.apply(noisy)) < 0.5

    model.save(tmp_path / "again.npz")
    with np.load(path) as stored, np.load(tmp_path / "again.npz") as again:
        for name in set(stored.files) - {"header"}:
            np.testing.assert_array_equal(again[name], stored[name])
