"""The noise estimators' errors, and the tables of Lin, Kang and Zhang redone on Set12."""

from functools import partial
from itertools import product

import numpy as np
from skimage import color, data
from skimage.restoration import estimate_sigma

import gpunoise as gn
from bench.context import SCENES
from bench.methods import ESTIMATORS

SIGMAS = (1, 2, 4, 8, 16, 32)
DRAWS = 10
OTHER_PHOTOGRAPHS = ("astronaut", "brick", "chelsea", "clock", "coffee", "coins", "moon", "rocket")
# Published values for em / mad / std. The paper's pictures are not named, and are not these.
PUBLISHED = {
    "gaussian": {
        0: "1.91 / 2.80 / 5.38",
        2: "3.12 / 3.96 / 5.87",
        4: "4.79 / 5.64 / 6.94",
        8: "illegible",
        16: "16.16 / 16.35 / 17.11",
    },
    "uniform": {
        0: "3.06 / 4.85 / 11.20",
        2: "4.22 / 5.78 / 11.39",
        4: "5.87 / 7.41 / 11.95",
        8: "9.59 / 11.03 / 14.01",
        16: "17.29 / 18.79 / 19.94",
    },
    "psnr": {36.1: "34.6 / 33.2 / 29.8", 24.0: "24.15 / 23.5 / 23.3"},
}


def with_noise(pictures, sigma, kind="gaussian", draws=1):
    rng = np.random.default_rng(int(100 * sigma) + 7)
    for picture in pictures * draws:
        if kind == "uniform":
            yield picture + sigma * rng.uniform(-(3**0.5), 3**0.5, picture.shape)
        else:
            yield picture + sigma * rng.normal(size=picture.shape)


def picture_error(context):
    """Mean absolute error in grey levels, over ten draws."""
    others = [getattr(data, name)() for name in OTHER_PHOTOGRAPHS]
    others = [255 * color.rgb2gray(p) if p.ndim == 3 else p.astype(float) for p in others]
    estimators = {method: partial(gn.estimate_sigma, method=method) for method in ESTIMATORS}
    for name, pictures in (("Set12", context.pictures()), ("Eight others", others)):
        for method, estimator in (estimators | {"scikit-image": estimate_sigma}).items():
            if pictures:
                errors = {
                    f"σ {s}": np.mean(
                        [abs(estimator(p) - s) for p in with_noise(pictures, s, draws=DRAWS)]
                    )
                    for s in SIGMAS
                }
                yield {
                    "Pictures": name,
                    "Method": method,
                    **errors,
                    "Mean": f"{np.mean([*errors.values()]):.3f}",
                }


def pure_noise(context):
    """The largest error in 100 draws of pure noise, in percent."""
    for side in (256, 512):
        draws = list(with_noise([np.zeros((side, side))], 1, draws=100))
        errors = {m: max(100 * abs(gn.estimate_sigma(p, m) - 1) for p in draws) for m in ESTIMATORS}
        yield {"Side": side, **errors}


def cube_error(context):
    """Median over bands of the error in percent, against each band's drawn noise."""
    for (name, scene), case in product(
        context.cubes(*SCENES), ("faint", "non-iid", "poisson", "camera")
    ):
        errors = []
        for seed in range(3):
            clean, noisy = gn.simulate.noise_case(scene, case, seed=seed)
            drawn = (noisy - clean).std(axis=(0, 1))
            found = gn.estimate_sigma(noisy), np.array(estimate_sigma(noisy, channel_axis=2))
            errors.append([100 * np.median(np.abs(levels / drawn - 1)) for levels in found])
        ours, peer = np.mean(errors, axis=0)
        yield {"Scene": name, "Case": case, "auto": ours, "scikit-image": peer}


def _paper_row(function, pictures):
    """Means for each method. `em` has the paper's three components."""
    return {
        method: np.mean([function(p, method, components=3) for p in pictures])
        for method in ESTIMATORS
    }


def paper_levels(context):
    """The paper's tables 1 and 2: the mean estimate, beside its em / mad / std."""
    for kind in ("gaussian", "uniform") if context.pictures() else ():
        for sigma, published in PUBLISHED[kind].items():
            noisy = list(with_noise(context.pictures(), sigma, kind))
            row = _paper_row(gn.estimate_sigma, noisy)
            yield {"Noise": kind, "σ": sigma, **row, "Published": published}


def paper_psnr(context):
    """The paper's table 3: the blind PSNR of a portrait (Set12's eighth), in dB."""
    for true, published in PUBLISHED["psnr"].items() if context.pictures() else ():
        noisy = list(with_noise(context.pictures()[7:8], 255 / 10 ** (true / 20)))
        yield {
            "True": true,
            **_paper_row(partial(gn.blind_psnr, peak=255), noisy),
            "Published": published,
        }


def paper_entropy(context):
    """Mean ΔH in bits against the number of components M. The paper finds 3 enough."""
    for sigma in (0, 4, 16) if context.pictures() else ():
        noisy = list(with_noise(context.pictures(), sigma))
        fits = {m: [gn.fit_wavelet_mixture(p, m) for p in noisy] for m in range(1, 6)}
        means = {m: np.mean([fit.relative_entropy for fit in fits[m]]) for m in fits}
        yield {"σ": sigma} | {f"M = {m}": f"{mean:.4f}" for m, mean in means.items()}


TABLES = (picture_error, pure_noise, cube_error, paper_levels, paper_psnr, paper_entropy)
