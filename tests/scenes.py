"""Cubes that the tests make for themselves."""

import numpy as np
from scipy.ndimage import gaussian_filter

from gpunoise.backend.arrays import to_host


def planted_tucker(rng, shape=(36, 32, 24), ranks=(5, 6, 4)):
    """A cube of exactly these ranks, with a deviation of about 0.2."""
    factors = [rng.normal(size=pair) for pair in zip(shape, ranks, strict=True)]
    cube = np.einsum("abc,ia,jb,kc->ijk", rng.normal(size=ranks), *factors, optimize=True)
    return 0.2 * cube / cube.std()


def landscape(rng, shape=(40, 36, 32), materials=4, texture=0.5):
    """Mixtures of a few smooth spectra in textured patches, with each band spanning [0, 1]."""
    rows, cols, bands = shape
    patches = gaussian_filter(rng.normal(size=(rows, cols, materials)), (3, 3, 0))
    shares = np.exp(2 * patches / patches.std() + texture * rng.normal(size=patches.shape))
    spectra = gaussian_filter(rng.random((materials, bands)), (0, 1.5))
    cube = shares / shares.sum(axis=2, keepdims=True) @ spectra
    cube -= cube.min(axis=(0, 1))
    return cube / cube.max(axis=(0, 1))


def fields(rng, shape):
    """A landscape without fine texture, so that neighbours tell of each other."""
    return landscape(rng, shape, texture=0)


def noisy_landscape(rng, shape=(40, 36, 32), sigma=0.05):
    clean = landscape(rng, shape)
    return clean, (clean + sigma * rng.normal(size=shape)).astype(np.float32)


def outside_a_flight_line(shape):
    """(rows, cols): True beside a line that runs across the frame from corner to corner."""
    rows, cols = np.indices(shape[:2])
    return np.abs(cols - rows * shape[1] / shape[0]) > shape[1] / 4


def psnr(clean, estimate):
    """In dB for a peak of 1, over all values that both hold."""
    return -10 * np.log10(np.nanmean((to_host(estimate) - clean) ** 2) + 1e-30)
