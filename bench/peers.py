"""The rivals. Each imports its package when it is called, since any may be absent."""

import importlib.util

import numpy as np
from scipy.ndimage import distance_transform_edt

import gpunoise as gn

MOST_VECTORS = 16


def installed(package):
    return importlib.util.find_spec(package) is not None


def without_gaps(cube):
    """No peer takes NaN, so empty pixels get the nearest spectrum."""
    empty = np.isnan(cube).any(axis=2)
    return cube[tuple(distance_transform_edt(empty, return_distances=False, return_indices=True))]


def subspace_bm3d(noisy, present=None):
    """FastHyDe's method made blind. Returns the result as a function of the vectors kept."""
    import bm3d

    spectra = noisy.reshape(-1, noisy.shape[2]) if present is None else noisy[present]
    (pixels, bands), mean = spectra.shape, spectra.mean(axis=0)
    covariance = np.cov(spectra, rowvar=False)
    levels = np.sqrt(pixels / (pixels - bands) / np.diag(np.linalg.inv(covariance)))
    energies, vectors = np.linalg.eigh(covariance / np.outer(levels, levels))
    count = min(int((energies > (1 + np.sqrt(bands / pixels)) ** 2).sum()), MOST_VECTORS)
    vectors = vectors[:, : -count - 1 : -1]
    pictures = (noisy - mean) @ (vectors / levels[:, None]).astype(noisy.dtype)
    cleaned = np.dstack([bm3d.bm3d(picture, 1) for picture in pictures.transpose(2, 0, 1)])
    return lambda kept=count: cleaned[:, :, :kept] @ (vectors[:, :kept].T * levels) + mean


def best_score(clean, results):
    return max(gn.metrics.mpsnr(clean, result) for result in results)


def hooi(noisy, share, bands):
    """TensorLy's Tucker decomposition, whose spatial ranks are a `share` of the sides."""
    from tensorly import tucker_to_tensor
    from tensorly.decomposition import tucker

    return tucker_to_tensor(
        tucker(noisy, (*(round(share * side) for side in noisy.shape[:2]), bands))
    )


def tuned_hooi(clean, noisy):
    """The best MPSNR over spatial ranks of 35, 70 and 100% and spectral ranks of 3 and 5."""
    return best_score(
        clean, (hooi(noisy, share, bands) for share in (0.35, 0.7, 1) for bands in (3, 5))
    )


def mnf(noisy):
    """Spectral Python's minimum noise fraction. Returns the result as a function of the rank."""
    import spectral

    noisy = noisy.astype(float)
    transform = spectral.mnf(spectral.calc_stats(noisy), spectral.noise_from_diffs(noisy))
    return lambda kept: transform.denoise(noisy, num=kept).real


def tuned_mnf(clean, noisy):
    return best_score(clean, map(mnf(noisy), (3, 5, 8, 12)))


def hyde(name, noisy, **options):
    """The denoiser `name` of the `hyde-images` package."""
    import hyde
    import torch

    return getattr(hyde, name)()(torch.from_numpy(noisy.astype(np.float32)), **options)


def non_local_means(cube, sigma):
    from skimage.restoration import denoise_nl_means

    noisy, axis = (cube, 2) if cube.shape[2] > 1 else (cube[:, :, 0], None)
    return denoise_nl_means(noisy, h=0.8 * sigma, sigma=sigma, channel_axis=axis)


def rasterio_write(path, cube):
    """A GeoTIFF, or else an ENVI file."""
    import rasterio

    rows, cols, bands = cube.shape
    sizes = {"height": rows, "width": cols, "count": bands, "dtype": cube.dtype}
    with rasterio.open(path, "w", "GTiff" if path.suffix == ".tif" else "ENVI", **sizes) as target:
        target.write(cube.transpose(2, 0, 1))


def rasterio_read(path):
    import rasterio

    with rasterio.open(path) as source:
        return source.read()


def bm3d_grey(noisy, sigma):
    """The `bm3d` package, whose thresholds expect a picture from 0 to 1, on one from 0 to 255."""
    import bm3d

    return 255 * bm3d.bm3d(noisy / 255, sigma / 255)


def bm3d_colour(noisy, sigma):
    import bm3d

    return 255 * bm3d.bm3d_rgb(noisy / 255, sigma / 255)


def _colour_or_bands(cube):
    return [cube] if cube.shape[2] == 3 else list(cube.transpose(2, 0, 1))


def bm3d_package(cube, sigma):
    """This and the two below take a cube from 0 to 1, in colour or else band by band."""
    import bm3d

    denoise = bm3d.bm3d_rgb if cube.shape[2] == 3 else bm3d.bm3d
    return [denoise(picture, sigma) for picture in _colour_or_bands(cube)]


def bm3d_cupy(cube, sigma):
    from bm3d_cupy import bm3d_gpu

    return [bm3d_gpu(picture, sigma) for picture in _colour_or_bands(cube)]


def bm3d_triton(cube, sigma):
    import torch
    from bm3d_triton import denoise

    return denoise(torch.from_dlpack(cube.transpose(2, 0, 1)[None].copy()), sigma)
