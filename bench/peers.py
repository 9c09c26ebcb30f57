"""The rivals. Those whose package is not installed are left out."""

import importlib.util
from functools import partial

import numpy as np
from scipy.ndimage import distance_transform_edt

import gpunoise as gn

MOST_VECTORS = 16


def installed(package):
    return importlib.util.find_spec(package) is not None


def if_installed(package, call):
    return call if installed(package) else None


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


def _hyde(name, noisy, **options):
    import hyde
    import torch

    return getattr(hyde, name)()(torch.from_numpy(noisy.astype(np.float32)), **options)


def subspace_calls(noisy):
    """By name, the denoisers of many bands, or None for those that are not installed."""
    fast = {"iid": True, "k_subspace": 5, "normalize": False}
    return {
        "MNF": if_installed("spectral", lambda: mnf(noisy)(5)),
        "HOOI": partial(hooi, noisy, 0.7, 5),
        "HyRes": if_installed("hyde", partial(_hyde, "HyRes", noisy)),
        "FastHyDe": if_installed("hyde", partial(_hyde, "FastHyDe", noisy, **fast)),
    }


def picture_calls(noisy, sigma):
    """The same for few bands."""
    from skimage.restoration import denoise_nl_means

    colour = noisy.shape[2] > 1
    noisy, axis = (noisy, 2) if colour else (noisy[:, :, 0], None)
    return {
        "non-local means": partial(
            denoise_nl_means, noisy, h=0.8 * sigma, sigma=sigma, channel_axis=axis
        )
    }


def file_calls(path, cube):
    """By name, calls that write `cube` to an ENVI or TIFF `path`, and calls that read it again."""
    import rasterio

    envi, (rows, cols, bands) = path.suffix == ".hdr", cube.shape
    data = path.with_suffix(".img") if envi else path

    def write():
        sizes = {"height": rows, "width": cols, "count": bands, "dtype": cube.dtype}
        with rasterio.open(data, "w", "ENVI" if envi else "GTiff", **sizes) as target:
            target.write(cube.transpose(2, 0, 1))

    def read():
        with rasterio.open(data) as source:
            return source.read()

    return {"rasterio": write}, {"rasterio": read}


def bm3d_grey(noisy, sigma):
    """The `bm3d` package, whose thresholds expect a picture from 0 to 1, on one from 0 to 255."""
    import bm3d

    return 255 * bm3d.bm3d(noisy / 255, sigma / 255)


def bm3d_colour(noisy, sigma):
    import bm3d

    return 255 * bm3d.bm3d_rgb(noisy / 255, sigma / 255)


def bm3d_calls(noisy, sigma, on_gpu):
    """By name, each installed BM3D on `noisy`, from 0 to 255: grey, colour or band by band."""
    cube, calls = noisy.reshape(*noisy.shape[:2], -1), {}
    colour, bands = cube.shape[2] == 3, cube.transpose(2, 0, 1)
    if not on_gpu and installed("bm3d"):
        calls["bm3d"] = (
            partial(bm3d_colour, cube, sigma)
            if colour
            else lambda: [bm3d_grey(band, sigma) for band in bands]
        )
    if on_gpu and installed("bm3d_cupy"):
        from bm3d_cupy import bm3d_gpu

        pictures = [cube / 255] if colour else [band / 255 for band in bands]
        calls["bm3d-cupy"] = lambda: [bm3d_gpu(picture, sigma / 255) for picture in pictures]
    if on_gpu and installed("bm3d_triton"):
        import torch
        from bm3d_triton import denoise

        calls["bm3d-triton"] = partial(
            denoise, torch.from_dlpack(bands[None].copy()) / 255, sigma / 255
        )
    return calls
