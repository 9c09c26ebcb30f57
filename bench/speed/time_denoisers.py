"""The denoisers, beside the fastest peers and the cleanest."""

from functools import partial

import numpy as np
import pytest

import gpunoise as gn
from bench import peers
from bench.context import mirrored
from bench.methods import BANDWISE, EPLL, TUCKER
from bench.speed import inputs
from bench.speed.inputs import on
from bench.speed.race import CPU, WITH_BASELINE
from gpunoise.methods.auto import EFFORTS
from tests import reference

lineup = partial(pytest.mark.lineup, gpu_peers=(), variants=WITH_BASELINE)

# Each with the package that it needs.
CUBE_PEERS = {
    "MNF": ("spectral", lambda cube: peers.mnf(cube)(5)),
    "subspace+BM3D": ("bm3d", lambda cube: peers.subspace_bm3d(cube)()),
    "HOOI": ("tensorly", lambda cube: peers.hooi(cube, 0.7, min(5, cube.shape[2]))),
    "HyRes": ("hyde", partial(peers.hyde, "HyRes")),
    "FastHyDe": ("hyde", partial(peers.hyde, "FastHyDe", iid=True, k_subspace=5, normalize=False)),
}
PICTURE_PEERS = {
    "non-local-means": ("skimage", peers.non_local_means),
    "bm3d-package": ("bm3d", peers.bm3d_package),
    "bm3d-cupy": ("bm3d_cupy", peers.bm3d_cupy),
    "bm3d-triton": ("bm3d_triton", peers.bm3d_triton),
}
GPU_BM3D = ("bm3d-cupy", "bm3d-triton")
# For each value: matching and transforms, or eight axes of every component.
MULTIPLY_ADDS = {"bm3d": (2 * 1024 * 64 + 5 * 16 * 1024) / 9} | dict.fromkeys(EPLL, 200 * 8 * 20)


def _ours(race, given, method, **settings):
    axis = {"channel_axis": given.channel_axis}
    slow = given.is_large or (method in EPLL and given.bands > 64)
    race(
        partial(gn.denoise, method=method, **axis, **settings),
        given.noisy,
        once=slow and (race.xp is np or race.variant == CPU),
        passes=2,
        multiply_adds=MULTIPLY_ADDS.get(method, 0),
        per=("pixel", given.rows * given.cols),
        score=None if given.clean is None else partial(gn.metrics.mpsnr, given.clean, **axis),
    )


def _peer(name, known):
    package, call = known[name]
    if not peers.installed(package):
        pytest.skip(f"{package} is not installed")
    return call


def _on_cube(race, given):
    if not race.is_peer:
        return _ours(race, given, race.name)
    return race(
        _peer(race.name, CUBE_PEERS), given.floats, once=race.name != "MNF" or given.is_large
    )


def _on_pictures(race, given, **settings):
    if not race.is_peer:
        return _ours(race, given, race.name, **settings)
    call = partial(_peer(race.name, PICTURE_PEERS), sigma=given.sigma / given.peak)
    cube, on_host = given.floats / given.peak, race.name not in GPU_BM3D
    if on_host and given.bands > 3:  # every band takes as long, and all would take minutes
        cube = cube[:, :, :2]
        race.note(share=2 / given.bands)
    return race(call, race.xp.asarray(cube), once=on_host)


@lineup(ours=["auto"], peers=["MNF", "subspace+BM3D", "HyRes", "FastHyDe"])
@on(*inputs.CUBES, *inputs.SPOILT, *inputs.RECORDED)
def time_auto(race, given):
    """The default method on cubes."""
    _on_cube(race, given)


@lineup(ours=["auto"], peers=["non-local-means", "bm3d-package"])
@on(*inputs.FEW_BANDS, *inputs.PICTURES)
def time_auto_few_bands(race, given):
    """The default method on pictures. Only the peers are given σ."""
    _on_pictures(race, given)


@lineup(ours=["auto"], peers=["MNF", "subspace+BM3D"])
@on(*inputs.AT_PAPER_SIZE, *inputs.GROWING)
def time_auto_at_size(race, given):
    """The default method on 1280×307×191, and on 191 bands of other sizes."""
    if race.is_peer and given.name not in ("paper_faint", "paper_gaussian"):
        pytest.skip("at this size the peers run under faint and Gaussian noise only")
    _on_cube(race, given)


@lineup(ours=EFFORTS, peers=["MNF"], variants=())
@on("usual", "strong", "indian_pines", "paper_faint")
def time_effort(race, given):
    """The default method at each effort."""
    if race.is_peer:
        _on_cube(race, given)
    else:
        _ours(race, given, "auto", effort=race.name)


@lineup(ours=["auto"], variants=())
@on(*inputs.DEEP)
def time_many_bands(race, given):
    """The default method on 40×40 pixels of thousands of bands."""
    _ours(race, given, "auto")


@lineup(ours=["auto"])
@on("photograph")
def time_photograph(race, given):
    """The default method on twelve megapixels in colour."""
    _ours(race, given, "auto")


@lineup(ours=BANDWISE, peers=["bm3d-package"], gpu_peers=GPU_BM3D)
@on(*inputs.LAYOUTS, "gaps", "strong", *inputs.PICTURES)
def time_bandwise(race, given):
    """BM3D and EPLL, with σ given."""
    _on_pictures(race, given, sigma=given.sigma)


@lineup(ours=TUCKER, peers=["HOOI"])
@on(*inputs.LAYOUTS, *inputs.SPOILT, "indian_pines")
def time_tucker(race, given):
    """The Tucker methods with no settings. HOOI is given its ranks."""
    _on_cube(race, given)


@lineup(ours=["bgmm-tucker"])
@on(*(f"paper_{c}" for c in ("faint", "gaussian", "mixed", "speckle", "clipped", "truncated")))
def time_tucker_at_size(race, given):
    """The Tucker model with no settings on 1280×307×191."""
    _on_cube(race, given)


@lineup(peers=["plain"], variants=())
@pytest.mark.parametrize(("tile", "rank", "iterations"), [(8, 4, 30), (8, 4, 5), (96, 30, 10)])
def time_transcription(race, context, sized, tile, rank, iterations):
    """The Tucker fit against tests/reference.py on 96×96×198. Case: tile, rank, iterations."""
    (side, bands, tile), sigma = sized(96, 198, tile), 0.05
    scene = mirrored(context.base_scene()[1][:, :, :bands], side, side)
    clean, noisy = gn.simulate.noise_case(scene, sigma=sigma, seed=0)
    mean, weights, count = noisy.mean(axis=(0, 1), dtype=float), (0.1, 0.1, 0.8), side // tile

    def plain():
        tiles = ((noisy - mean) / sigma).reshape(count, tile, count, tile, bands).swapaxes(1, 2)
        ranks = rank + 1, rank + 1, 8  # the product gives the band means one more spatial column
        fit = reference.fit(
            tiles.reshape(-1, tile, tile, bands), ranks, 3, weights, 0.2, iterations
        )
        return fit.reshape(tiles.shape).swapaxes(1, 2).reshape(noisy.shape) * sigma + mean

    def ours(cube):
        model = {"ranks": (rank, rank, 8), "components": 3, "mode_weights": weights, "tile": tile}
        fit = gn.nmog_tucker(cube, **model, coupling=0.2, max_iterations=iterations, tolerance=0)
        return fit.denoised

    score = partial(gn.metrics.mpsnr, clean)
    if race.is_peer:
        race(plain, once=True, data=noisy, score=score)
    else:
        race(ours, noisy, score=score)
