"""The default denoiser's blind quality: on cubes, on pictures, and on what it must not harm."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

import gpunoise as gn
from bench import peers
from bench.context import SCENES, SEEDS, SENSOR_CASES
from gpunoise.methods.auto import EFFORTS

RESAMPLED = ("nearest", "bilinear")
CASES = (
    "faint",
    "gaussian",
    "non-iid",
    "mixed",
    "speckle",
    "clipped",
    "correlated",
    *RESAMPLED,
    *SENSOR_CASES,
)


def simulate(scene, case, seed):
    if case in RESAMPLED:
        return gn.simulate.noise_case(scene, "resampled", seed=seed, interpolation=case)
    return gn.simulate.noise_case(scene, case, seed=seed)


def cubes(context):
    """MPSNR in dB: our mean and least of three draws, then all on the first draw. * is tuned."""
    for name, scene in context.cubes(*SCENES):
        for case in CASES:
            draws = [simulate(scene, case, seed) for seed in SEEDS]
            ours = [gn.metrics.mpsnr(clean, context.denoised(noisy)) for clean, noisy in draws]
            row = {"Scene": name, "Case": case, "Mean": np.mean(ours), "Least": min(ours)}
            yield row | {"First": ours[0]} | ({} if context.on_gpu else rivals(*draws[0]))


def rivals(clean, noisy):
    whole, absent = peers.without_gaps(noisy), "absent"
    row = {
        "HOOI*": peers.tuned_hooi(clean, whole),
        "MNF*": peers.tuned_mnf(clean, whole) if peers.installed("spectral") else absent,
    } | dict.fromkeys(("Subspace + BM3D", "The same*"), absent)
    if peers.installed("bm3d"):
        keeping = peers.subspace_bm3d(whole, ~np.isnan(noisy).any(axis=2))
        row["Subspace + BM3D"] = gn.metrics.mpsnr(clean, keeping())
        row["The same*"] = peers.best_score(clean, map(keeping, range(2, peers.MOST_VECTORS + 1)))
    return row


def noise_levels_and_impulses(context):
    """The fitted σ over the true one (median band, worst draw), and dB lost to random impulses."""
    for name, scene in context.cubes(*SCENES):
        row, losses = {"Scene": name}, []
        for case in ("faint", "correlated", *RESAMPLED, "poisson", "camera"):
            ratios = [
                np.median(gn.fit_noise(noisy).sigma / np.nanstd(noisy - clean, axis=(0, 1)))
                for clean, noisy in (simulate(scene, case, seed) for seed in SEEDS)
            ]
            row[case] = float(max(ratios, key=lambda ratio: abs(ratio - 1)))
        for seed in SEEDS:
            clean, noisy = simulate(scene, "mixed", seed)
            extreme = (noisy == 0) | (noisy == 1)
            impulses = (noisy == 1) | (extreme & ~extreme.all(axis=0))
            random = np.random.default_rng(seed).random(noisy.shape, np.float32)
            both = noisy, np.where(impulses, random, noisy)
            losses.append(
                np.subtract(*(gn.metrics.mpsnr(clean, context.denoised(y)) for y in both))
            )
        yield row | {"Random impulses, worst loss": max(losses)}


def harm(context):
    """Output against input with no noise added, in dB, and the least share of a planted signal."""
    for name, scene in context.cubes(*SCENES):
        row = {"Scene": name, "As it is": gn.metrics.mpsnr(scene, context.denoised(scene))}
        clean, noisy = simulate(scene, "gaussian", SEEDS[0])
        (rows, cols, bands), rng = clean.shape, np.random.default_rng(0)
        spectra = clean.reshape(-1, bands) - clean.mean(axis=(0, 1))
        known = np.linalg.eigh(spectra.T @ spectra)[1][:, -min(12, bands // 3) :]
        sides = {"One pixel": 1, "3×3 spot": 3, "Absorption": round((rows * cols / 100) ** 0.5)}
        for kind, side in sides.items():
            shares = []
            for width in (0.3, 1, 2.5) * 2:
                spectrum = gaussian_filter1d(rng.normal(size=bands), width)
                spectrum -= known @ (known.T @ spectrum)
                if kind == "Absorption":
                    spectrum = -np.exp(
                        -0.5 * ((np.arange(bands) - rng.integers(bands)) / width) ** 2
                    )
                top, left = rng.integers(rows - side), rng.integers(cols - side)
                planted = np.zeros_like(clean)
                planted[top : top + side, left : left + side] = (
                    0.75 * spectrum / np.linalg.norm(spectrum)
                )
                kept = context.denoised(noisy + planted) - clean
                shares.append(float(np.sum(kept * planted) / np.sum(planted**2)))
            row[kind] = min(shares)
        yield row


def pictures(context):
    """Mean PSNR on Set12: blind, against `bm3d` with the true σ."""
    originals = context.pictures()
    contenders = {"Ours": lambda noisy, sigma: context.denoised(noisy)}
    if peers.installed("bm3d") and not context.on_gpu:
        import bm3d

        contenders["bm3d"] = bm3d.bm3d
    for sigma in (15, 25, 50) if originals else ():
        rng, row = np.random.default_rng(SEEDS[0] + sigma), {"σ": sigma}
        draws = [(x, (x + sigma * rng.normal(size=x.shape)).astype(np.float32)) for x in originals]
        for name, denoise in contenders.items():
            errors = [np.mean((denoise(noisy, sigma) - clean) ** 2) for clean, noisy in draws]
            row[name] = np.mean(10 * np.log10(255**2 / np.array(errors)))
        yield row


def efforts(context):
    """Each effort's MPSNR, as the mean over the scenes."""
    scenes = [scene for _, scene in context.cubes(*SCENES)]
    for effort in EFFORTS if scenes else ():
        row = {"Effort": effort}
        for case in ("faint", "gaussian"):
            draws = (simulate(scene, case, SEEDS[0]) for scene in scenes)
            row[case] = np.mean(
                [gn.metrics.mpsnr(x, context.denoised(y, effort=effort)) for x, y in draws]
            )
        yield row


TABLES = (cubes, noise_levels_and_impulses, harm, pictures, efforts)
