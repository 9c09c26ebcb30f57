"""Random scenes under random noises, and the two things that no result may do to them."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

SCENES = ("smooth", "textured", "points", "strokes", "plateaus", "unrelated")
NOISES = ("none", "faint", "strong", "counts", "multiplicative", "clipped")
BANDS = (1, 1, 2, 3, 3, 4, 6, 8, 12, 15, 16, 20, 33, 64, 120, 200)


def _unit(values):
    return (values - values.min()) / max(np.ptp(values), 1e-12)


def _smooth(rng, shape):
    return _unit(gaussian_filter(rng.normal(size=shape), rng.uniform(3, 10)))


def _textured(rng, shape):
    """With detail at every scale, like ground seen from above, or of one grain, like sand."""
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij"))
    spectrum = np.fft.fft2(rng.normal(size=shape)) / (frequency + 0.02) ** rng.choice([0, 1, 1.5])
    return _unit(gaussian_filter(np.fft.ifft2(spectrum).real, rng.uniform(0.7, 1.5)))


def _points(rng, shape):
    count, plane = int(np.prod(shape) * 10 ** rng.uniform(-3, -1.5)) + 1, np.zeros(shape)
    plane[tuple(rng.integers(0, side, count) for side in shape)] = 10 ** rng.uniform(-1.5, 0, count)
    return _unit(gaussian_filter(plane, rng.choice([0, 0.5, 1.0])))


def _strokes(rng, shape):
    plane = np.zeros(shape)
    for _ in range(rng.integers(5, 60)):
        angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
        along = np.arange(rng.integers(3, 25)) * np.c_[[np.sin(angle), np.cos(angle)]]
        places = (along + rng.uniform(0, shape)[:, None]).astype(int) % np.c_[[*shape]]
        plane[tuple(places)] = 1
    return 1 - plane if rng.random() < 0.5 else plane


def _plateaus(rng, shape):
    steps = rng.integers(2, 6)
    return np.floor(_smooth(rng, shape) * steps * 0.999) / (steps - 1)


_PICTURES = dict(zip(SCENES, (_smooth, _textured, _points, _strokes, _plateaus), strict=False))


def make_scene(rng, kind, shape):
    """From about 0.05 to 1. Its bands mix a few pictures of the `kind`, or are unrelated."""
    rows, cols, bands = shape
    if kind == "unrelated":
        makers = rng.choice(list(_PICTURES.values()), bands)
        return 0.05 + 0.9 * np.dstack([make(rng, (rows, cols)) for make in makers])
    count = 1 if bands == 1 else rng.integers(1, 7)
    pictures = [_PICTURES[kind](rng, (rows, cols)) for _ in range(count)]
    spectra = gaussian_filter1d(rng.random((count, bands)) ** 2, rng.choice([0.1, 1, 3]))
    cube = np.dstack(pictures) @ (spectra + 0.02)
    if rng.random() < 0.5:
        cube += 0.2 * cube.max() * _smooth(rng, (rows, cols))[:, :, None] * rng.random(bands)
    return 0.05 + 0.9 * _unit(cube)


def add_noise(rng, kind, clean):
    """The cube that a perfect denoiser would give, and the noisy one."""
    if kind == "counts":
        clean = clean / clean.mean() * 10 ** rng.uniform(-1.3, 2.5)
        return clean, rng.poisson(clean).astype(np.uint16)
    if kind == "multiplicative":
        looks = rng.choice([1, 4, 30, 1000])
        return clean, clean * rng.gamma(looks, 1 / looks, clean.shape)
    ranges = {"none": (-99, -99), "faint": (-3, -2), "strong": (-1.3, -0.5), "clipped": (-2, -0.8)}
    noisy = clean + 10 ** rng.uniform(*ranges[kind]) * rng.normal(size=clean.shape)
    if kind != "clipped":
        return clean, noisy
    limits = np.quantile(clean, [rng.uniform(0, 0.3), rng.uniform(0.7, 1)])
    limits += np.array([-1, 1]) * 0.1 * (np.ptp(limits) < 0.1)
    return clean.clip(*limits), noisy.clip(*limits)


class Draw(NamedTuple):
    name: str
    clean: np.ndarray
    noisy: np.ndarray


def kinds_of(seed):
    """The scene and the noise. Each run of 36 seeds crosses every scene with every noise."""
    return SCENES[seed % 6], NOISES[seed // 6 % 6]


def draw(seed):
    rng = np.random.default_rng(seed)
    scene, noise = kinds_of(seed)
    shape = (*rng.integers(40, 97, 2).tolist(), int(rng.choice(BANDS)))
    return Draw(f"{scene}, {noise}, {shape}", *add_noise(rng, noise, make_scene(rng, scene, shape)))


def harm_done(clean, noisy, result):
    """In words, or nothing if no band's error has grown and no band's mean has strayed."""
    before, after = (np.sqrt(np.mean((each - clean) ** 2, axis=(0, 1))) for each in (noisy, result))
    slack = 1e-3 * np.ptp(clean, axis=(0, 1)) + 1e-9
    drift, own = (np.abs(np.mean(each - clean, axis=(0, 1))) for each in (result, noisy))
    chance = own + 4 * before / np.sqrt(clean[:, :, 0].size) + slack
    found = {"error": after / (1.05 * before + slack), "mean": drift / chance}
    return [
        f"{name} {ratios.max():.2f} times the limit in band {ratios.argmax()}"
        for name, ratios in found.items()
        if not ratios.max() <= 1
    ]
