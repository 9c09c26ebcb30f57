"""Fitting a prior to clean pictures, by EM with hard assignments on fresh patches each round.

The mixture grows from one component, by splitting those that hold the most information.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from gpunoise.backend.arrays import HostArray
from gpunoise.backend.threads import map_chunks, serial_blas
from gpunoise.methods.bandwise.epll.contrast import contrasts
from gpunoise.methods.bandwise.epll.discrepancy import GAUSSIAN, LAPLACIAN, SHAPES
from gpunoise.methods.bandwise.epll.prior import AXES, PatchPrior
from gpunoise.ops.block_energies import AREA, SIDE, dct_matrix
from gpunoise.ops.block_matching import patch_sums
from gpunoise.ops.patch_mixture import choose_components
from gpunoise.progress import Progress

ROUNDS = 40
_GAUSSIAN_ROUNDS = 30
"""Other shapes start from the Gaussian mixture of these rounds."""
_PATCHES_PER_COMPONENT = 1500
_LAST_ROUND_FACTOR = 5
_PLACES_PER_COMPONENT = 200
"""Pictures with fewer distinct patches than this for each get fewer components."""
_NOISE = 0.02
"""Of the contrast. Patches are assigned as if they had it, so that no component is spent on what
any real noise would hide."""
_OCTAVES_OF_CONTRAST = (-0.6, 0.2)
_LEAST_MEMBERS = 32
_PIECE = 4096
_MEAN_FREE_DCT = np.kron(dct_matrix(), dct_matrix())[1:].astype(np.float32)
_MOMENT_RATIOS = special.gamma(2 / SHAPES) ** 2 / (
    special.gamma(1 / SHAPES) * special.gamma(3 / SHAPES)
)
"""(E|c|)² / E c² for each shape."""


class _Source(NamedTuple):
    picture: HostArray
    """With a contrast of 1."""
    places: HostArray
    """Its patches that have no gap, as flat indices among all that fit."""


def fit_prior(
    pictures: Iterable[HostArray], kind: str, components: int, seed: int, progress: Progress
) -> PatchPrior:
    """From (rows, cols) float `pictures`, with NaN wherever data is missing."""
    sources = [source for picture in pictures if (source := _prepare(picture))]
    places = sum(len(source.places) for source in sources)
    if places < _PLACES_PER_COMPONENT:
        raise ValueError(
            f"The images hold {places} patches of 8×8 pixels without a gap, and a prior needs "
            f"{_PLACES_PER_COMPONENT} for each component. Constant images do not count. Give more "
            "or larger images."
        )
    components, rng = min(components, places // _PLACES_PER_COMPONENT), np.random.default_rng(seed)
    with serial_blas():
        patches = _draw(sources, _PATCHES_PER_COMPONENT, rng)
        prior = _maximise(patches, [np.arange(len(patches))], "gmm")
        for done in range(ROUNDS):
            progress("Fitting the prior", done, ROUNDS)
            last, wanted = done == ROUNDS - 1, min(components, 3 * len(prior.weights) // 2 + 1)
            count = _PATCHES_PER_COMPONENT * max(wanted, 8) * (_LAST_ROUND_FACTOR if last else 1)
            patches = _draw(sources, count, rng)
            clusters = _split(patches, _assign(patches, prior), prior, wanted)
            clusters = [members for members in clusters if len(members) >= _LEAST_MEMBERS]
            prior = _maximise(patches, clusters, kind if done >= _GAUSSIAN_ROUNDS else "gmm")
    return prior


def _prepare(picture: HostArray) -> _Source | None:
    present = np.isfinite(picture)
    if min(picture.shape) < SIDE or not present.any():
        return None
    centred = np.where(present, picture - picture[present].mean(dtype=np.float64), 0)
    (contrast,) = contrasts(centred[None], present[None], noise=0)
    places = np.flatnonzero(patch_sums((~present).astype(np.uint8), SIDE) == 0)
    varied = np.ptp(centred[present]) > 0 and len(places)
    return _Source((centred / contrast).astype(np.float32), places) if varied else None


def _draw(sources: list[_Source], count: int, rng: np.random.Generator) -> HostArray:
    """(count, 64) random patches, turned and mirrored in all eight ways, at varied contrast."""
    sizes, drawn = np.array([len(source.places) for source in sources]), []
    for source, own in zip(sources, rng.multinomial(count, sizes / sizes.sum()), strict=True):
        windows = sliding_window_view(source.picture, (SIDE, SIDE))
        drawn.append(windows[np.divmod(rng.choice(source.places, own), windows.shape[1])])
    patches = np.concatenate(drawn)
    for way in range(1, 8):
        turned = np.rot90(patches[way::8], way, (1, 2))
        patches[way::8] = turned.mT if way >= 4 else turned
    patches *= 2 ** rng.uniform(*_OCTAVES_OF_CONTRAST, (count, 1, 1)).astype(np.float32)
    return patches.reshape(count, AREA)


def _assign(patches: HostArray, prior: PatchPrior) -> list[HostArray]:
    """The E-step: for each component, the patches that it explains best."""
    mixture = prior.against_noise(1 / _NOISE)

    def choose(start: int) -> HostArray:
        column = (patches[start : start + _PIECE] / _NOISE).reshape(-1, SIDE)
        return choose_components(column, np.arange(0, column.size, AREA, dtype=np.int32), mixture)

    labels = np.concatenate(map_chunks(np, choose, range(0, len(patches), _PIECE)))
    counts = np.bincount(labels, minlength=len(prior.weights))
    return np.split(np.argsort(labels, stable=True), np.cumsum(counts)[:-1])


def _split(
    patches: HostArray, clusters: list[HostArray], prior: PatchPrior, wanted: int
) -> list[HostArray]:
    """Halve clusters until there are `wanted`, by how their coefficients' sizes differ most."""
    sizes = np.array([len(members) for members in clusters])
    information = sizes * np.log1p((prior.scales / _NOISE) ** 2).sum(axis=1)
    lacking, clusters = max(0, wanted - int((sizes >= _LEAST_MEMBERS).sum())), list(clusters)
    for index in np.argsort(-information)[:lacking].tolist():
        if sizes[index] >= 4 * _LEAST_MEMBERS:
            members, spreads = clusters[index], np.hypot(prior.scales[index], _NOISE)
            own = patches[members] - patches[members].mean(axis=1, keepdims=True)
            magnitudes = np.sqrt(np.abs(own @ prior.axes[index].T.astype(np.float32)) / spreads)
            direction = np.linalg.eigh(np.cov(magnitudes, rowvar=False))[1][:, -1]
            order = np.argsort(magnitudes @ (direction * np.sign(direction.sum())), stable=True)
            clusters[index], other = np.array_split(members[order], 2)
            clusters.append(other)
    return clusters


def _maximise(patches: HostArray, clusters: list[HostArray], kind: str) -> PatchPrior:
    """The M-step. Shapes come from the moments of the coefficients."""

    def describe(members: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        own = patches[members] @ _MEAN_FREE_DCT.T
        covariance = (own.T @ own).astype(np.float64) / len(own)
        # A small cluster leans on the DCT, which suits any picture fairly well.
        covariance += 8 / (8 + len(own)) * (np.diag(np.diag(covariance)) - covariance)
        variances, axes = (part[..., ::-1] for part in np.linalg.eigh(covariance))
        shapes = np.full(AXES, GAUSSIAN if kind == "gmm" else LAPLACIAN)
        if kind == "ggmm":
            along = own @ axes.astype(np.float32)
            ratios = np.abs(along).mean(axis=0) ** 2 / np.maximum((along**2).mean(axis=0), 1e-30)
            shapes = SHAPES[np.abs(ratios[:, None] - _MOMENT_RATIOS).argmin(axis=1)]
        return axes.T @ _MEAN_FREE_DCT, np.sqrt(np.maximum(variances, 1e-8)), shapes

    axes, scales, shapes = map(np.stack, zip(*map_chunks(np, describe, clusters), strict=True))
    sizes = np.array([len(members) for members in clusters])
    return PatchPrior(
        sizes / sizes.sum(), axes.astype(np.float16), scales.astype(np.float32), shapes
    )
