"""Block matching, the group filter and aggregation against their plain definitions."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter

from gpunoise.backend.arrays import to_host
from gpunoise.ops.aggregation import Sums, aggregate, reference_grid
from gpunoise.ops.block_matching import WINDOW, make_guide, match_blocks
from gpunoise.ops.group_filter import JITTER, GroupFilter, PatchNoise
from tests.emulator.arrays import traffic


def patches_of(picture, patch):
    """(rows, cols, values): the patch at each top left pixel."""
    windows = sliding_window_view(picture, (patch, patch), (0, 1)).transpose(0, 1, 3, 4, 2)
    return windows.reshape(*windows.shape[:2], -1)


def plain_match(picture, handicap, patch, reference, members):
    patches, (row, col) = patches_of(picture, patch), divmod(reference, picture.shape[1])
    distances = ((patches - patches[row, col]) ** 2).sum(axis=2)
    distances += patches_of(handicap[:, :, None], patch).sum(axis=2)
    distances[row, col] = -1
    top, left = (
        max(0, min(at - WINDOW // 2, side - WINDOW))
        for at, side in zip((row, col), distances.shape, strict=True)
    )
    window = distances[top : top + WINDOW, left : left + WINDOW]
    down, across = np.unravel_index(np.argsort(window, None, stable=True)[:members], window.shape)
    patches = np.sort((top + down) * picture.shape[1] + left + across)
    return patches, distances[np.divmod(patches, picture.shape[1])]


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize("levels", [1, 3, 200])
@pytest.mark.parametrize(
    ("shape", "patch", "members"),
    [((50, 61, 3), 3, 48), ((9, 70, 1), 8, 100), ((41, 3, 2), 2, 64), ((1, 5, 1), 1, 1)],
)
def test_matching(xp, rng, shape, patch, members, levels):
    # Whole numbers make the distances exact, and few of them make many ties.
    picture = rng.integers(levels, size=shape).astype(np.float32)
    handicap = (rng.random(shape[:2]) < 0.1) * np.float32(levels - 1)
    references = rng.permutation(reference_grid(*shape[:2], patch, 3))[:13]
    guide = make_guide(xp.asarray(picture), patch, xp.asarray(handicap))
    groups = match_blocks(guide, xp.asarray(references), min(members, guide.candidates))
    for reference, *group in zip(references, *map(to_host, groups), strict=True):
        expected = plain_match(picture, handicap, patch, reference, len(group[0]))
        np.testing.assert_array_equal(group, expected)


@pytest.mark.parametrize("rows", [12, 50])
def test_matches_stay_within_their_picture_of_a_stack(xp, rng, rows):
    pictures = rng.integers(9, size=(3, rows, 45, 1)).astype(np.float32)
    guide = make_guide(xp.asarray(np.concatenate(pictures)), 8, stacked=3)
    references = reference_grid(rows, 45, 8, 8)[::4]
    for index, picture in enumerate(pictures):
        first = np.int32(index * rows * 45)
        groups = to_host(match_blocks(guide, xp.asarray(first + references), 16).patches)
        expected = [plain_match(picture, 0 * picture[:, :, 0], 8, at, 16)[0] for at in references]
        np.testing.assert_array_equal(groups - first, expected)


def plain_noise(noisy, pilot, noise, patch, strength, sharpening, group):
    at = np.divmod(group, noisy.shape[1])
    own, guess = (patches_of(part.astype(float), patch)[at] for part in (noisy, pilot))
    own, guess = own - own.mean(axis=0), guess - guess.mean(axis=0)
    covariance = strength * np.eye(own.shape[1])
    if noise is not None:
        amounts = noise.amounts[at[0] + patch // 2, at[1] + patch // 2].mean(axis=0)
        between = np.tile(np.tensordot(amounts, noise.shapes, 1), (patch**2, patch**2))
        covariance = strength * noise.correlation * between
    total = guess.T @ guess / len(group) + covariance
    to_noise = np.linalg.solve(total + JITTER * np.diag(np.diag(total)), covariance)
    for bend in sharpening:
        to_noise += bend * (to_noise @ to_noise - to_noise)
    passed = np.sum((np.eye(len(total)) - to_noise) ** 2) / len(total) + 1 / len(group)
    return own @ to_noise, 1 / passed


def random_covariances(rng, count, size):
    roots = rng.normal(size=(count, size, 3 * size))
    return roots @ roots.mT / (3 * size)


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize("coloured", [False, True])
@pytest.mark.parametrize(
    ("patch", "channels", "members", "sharpening", "contrast"),
    [
        (1, 1, 5, (), 5),
        (2, 7, 96, (1.1, -1.7, -1.5), 30),
        (3, 5, 48, (), 1e4),
        (8, 1, 49, (1.1, -1.7, -1.5), 1e3),
        (2, 19, 128, (-1,), 5),
        (9, 1, 64, (), 30),
        (6, 3, 20, (), 30),
        (3, 14, 48, (), 100),
    ],
)
def test_group_filter(xp, rng, patch, channels, members, sharpening, contrast, coloured):
    shape, taper = (24, 21, channels), np.kaiser(patch, 2)
    clean = (
        contrast * gaussian_filter(rng.normal(size=shape), (2, 2, 0)) / (1 + np.arange(channels))
    )
    noisy = (clean + rng.normal(size=shape)).astype(np.float32)
    pilot, noise = noisy if sharpening else clean.astype(np.float32), None
    if coloured:
        shapes, correlation = (
            random_covariances(rng, 19, channels),
            random_covariances(rng, 1, patch**2 * channels),
        )
        noise = PatchNoise(rng.random((24, 21, 19)) / 10, shapes, correlation[0])
    places = reference_grid(24, 21, patch, 1)
    groups = np.stack([rng.choice(places[places >= 42], members, replace=False) for _ in range(3)])

    expected, weights, weighted = np.zeros(shape), np.zeros(24 * 21), channels <= 3
    for group in groups:
        found, weight = plain_noise(noisy, pilot, noise, patch, 0.8, sharpening, group)
        weight = weight if weighted else 1
        weights[group] += weight
        for row, col, values in zip(*np.divmod(group, 21), found, strict=True):
            tapered = values.reshape(patch, patch, -1) * np.outer(taper, taper)[:, :, None]
            expected[row : row + patch, col : col + patch] += weight * tapered

    moved = xp.asarray(noisy)
    sums = Sums(xp.zeros((22 * 21, channels), np.float32), xp.zeros(22 * 21, np.float32), 42)
    on_device = noise and PatchNoise(*map(xp.asarray, noise))
    pilot = moved if sharpening else xp.asarray(pilot)
    GroupFilter(moved, pilot, on_device, taper, 0.8, sharpening, weighted)(xp.asarray(groups), sums)
    np.testing.assert_allclose(to_host(sums.weights), weights[42:], rtol=0.01)
    error = to_host(sums.values).reshape(22, 21, -1) - expected[2:]
    assert np.linalg.norm(error) < (1e-3 if contrast <= 100 else 0.03) * np.linalg.norm(expected)


@pytest.mark.parametrize(("shape", "patch"), [((90, 47), 3), ((5, 300), 5), ((1, 1), 1)])
def test_aggregating_the_patches_themselves_gives_the_picture(xp, rng, shape, patch):
    picture, taper = rng.random((*shape, 2), np.float32), np.kaiser(patch, 2)
    guide = make_guide(xp.asarray(picture), patch)

    def add_patches(some, sums):
        groups = match_blocks(guide, some, members).patches
        counts = np.bincount(to_host(groups).ravel() - sums.first, minlength=len(sums.weights))
        sums.weights[:] += xp.asarray(counts.astype(np.float32))
        cover = sum(
            taper[down] * taper[across] * np.roll(counts, down * shape[1] + across)
            for down, across in np.ndindex(patch, patch)
        )
        pixels = picture.reshape(-1, 2)[sums.first :][: len(counts)]
        sums.values[:] += xp.asarray((cover[:, None] * pixels).astype(np.float32))

    references, members = reference_grid(*shape, patch, min(patch, 4), 1), min(8, guide.candidates)
    (mean,) = aggregate(xp, picture.shape, references, taper, add_patches, lambda done, total: None)
    np.testing.assert_allclose(to_host(mean), picture, atol=1e-5)


@pytest.mark.parametrize(
    ("emulated", "launches"), [("turing", 3), ("ada", 1), ("hopper", 1)], indirect=["emulated"]
)
def test_the_largest_patches_fit_every_card(emulated, rng, launches):
    """Turing's 64 KB cannot hold the matrix, so its groups take turns in global memory."""
    noisy = rng.normal(size=(12, 12, 14)).astype(np.float32)
    places = reference_grid(12, 12, 3, 1)
    groups = np.stack([rng.choice(places, 20, replace=False) for _ in range(35)])
    white = np.kron(np.eye(9), np.ones((14, 14)))
    noise = PatchNoise(rng.random((12, 12, 3)), random_covariances(rng, 3, 14), white)
    found = []
    for xp in (np, emulated):
        sums = Sums(xp.zeros((144, 14), np.float32), xp.zeros(144, np.float32), 0)
        moved, on_device = xp.asarray(noisy), PatchNoise(*map(xp.asarray, noise))
        add_groups = GroupFilter(moved, moved, on_device, np.ones(3), 0.8)
        traffic.clear()
        add_groups(xp.asarray(groups), sums)
        found.append(to_host(sums.values))
    assert traffic["launches"] == launches
    np.testing.assert_allclose(*found, atol=1e-3, equal_nan=False)
