"""BM3D and EPLL beside the `bm3d` package, on the same draws."""

from functools import partial

import numpy as np
from skimage import data

import gpunoise as gn
from bench import peers
from bench.context import SCENES
from bench.methods import BANDWISE
from gpunoise.backend.arrays import to_host

FAINT = 2.55
"""The σ of the case `faint`, in grey levels."""


def _rows(context, pictures, sigmas, methods, peer):
    for sigma in sigmas if pictures else ():
        rng = np.random.default_rng(100 + round(sigma))
        draws = [(clean, clean + sigma * rng.normal(size=clean.shape)) for clean in pictures]

        def mean_psnr(denoise, draws=draws):
            errors = [np.mean((to_host(denoise(noisy)) - clean) ** 2) for clean, noisy in draws]
            return float(np.mean(10 * np.log10(255**2 / np.array(errors))))

        def ours(method, noisy, **options):
            return gn.denoise(context.xp.asarray(noisy), method, **options)

        row = {"σ": sigma, "bm3d package": "absent"}
        if peers.installed("bm3d"):
            row["bm3d package"] = mean_psnr(partial(peer, sigma=sigma))
        row |= {method: mean_psnr(partial(ours, method, sigma=sigma)) for method in methods}
        yield row | {"bm3d, blind": mean_psnr(partial(ours, "bm3d"))}


def set12(context):
    """Mean PSNR on Set12, with the true σ."""
    yield from _rows(context, context.pictures(), (15, 25, 50), BANDWISE, peers.bm3d_grey)


def untuned(context):
    """The same on pictures that neither the priors nor the settings have seen."""
    pictures = [data.page(), data.moon()[:256, :256], data.retina()[500:800, 100:400, 1]]
    pictures += [data.immunohistochemistry()[:256, :256, 1]]
    for _, cube in context.cubes(*SCENES):
        pictures.append(255 * gn.simulate.noise_case(cube[:, :, cube.shape[2] // 2]).clean)
    pictures = [picture.astype(float) for picture in pictures]
    yield from _rows(context, pictures, (FAINT, 5, 25, 100), BANDWISE, peers.bm3d_grey)


def colour(context):
    """Mean PSNR on three colour photographs, cropped to 256×256."""
    photographs = data.astronaut(), data.chelsea(), data.immunohistochemistry()
    pictures = [photograph[:256, 128:384].astype(float) for photograph in photographs]
    yield from _rows(context, pictures, (15, 50), ("bm3d",), peers.bm3d_colour)


TABLES = (set12, untuned, colour)
