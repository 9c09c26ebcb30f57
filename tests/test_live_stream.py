"""`Denoiser.stream` cleans rows as they come."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from tests.scenes import fields, noisy_landscape, psnr


@pytest.fixture
def scene(rng):
    clean, noisy = noisy_landscape(rng, (110, 30, 16))
    return clean, noisy, gn.fit(noisy)


def in_blocks(cube, height):
    return (cube[top : top + height] for top in range(0, len(cube), height))


def streamed(model, cube, height=7, **options):
    return np.concatenate(list(model.stream(in_blocks(cube, height), **options)))


@pytest.mark.parametrize("bands", [1, 3, 16])
def test_it_is_as_clean_as_apply(rng, bands):
    clean = fields(rng, (200, 40, bands)).squeeze()
    noisy = clean + 0.05 * rng.normal(size=clean.shape)
    model = gn.fit(noisy)
    assert psnr(clean, streamed(model, noisy)) > psnr(clean, model.apply(noisy)) - 0.17


def test_the_height_of_the_blocks_changes_nothing(scene):
    _, noisy, model = scene
    expected = streamed(model, noisy, 1)
    for height in (24, 500):
        np.testing.assert_array_equal(streamed(model, noisy, height), expected)
    uneven = np.split(noisy, [0, 5, 5, 70, 71])
    np.testing.assert_array_equal(np.concatenate(list(model.stream(uneven))), expected)
    assert [len(streamed(model, noisy[:rows])) for rows in (1, 32, 33)] == [1, 32, 33]
    assert list(model.stream([])) == []


@pytest.mark.parametrize("height", [1, 7, 40])
def test_the_delay_is_fixed(scene, height):
    _, noisy, model = scene
    taken, given, lags = 0, 0, []

    def camera():
        nonlocal taken
        for block in in_blocks(noisy, height):
            taken += len(block)
            yield block

    for rows in model.stream(camera()):
        given += len(rows)
        lags.append(taken - given)
    assert set(lags[:-1]) == {model.stream_delay}
    assert (model.stream_delay, given) == (32, 110)


def test_a_camera_may_reuse_its_buffer_and_have_any_layout(scene):
    counts = np.rint(1000 * scene[1] + 500).astype("u2")
    model, buffer = gn.fit(counts), np.empty((5, 16, 30), "u2")

    def camera():
        for block in in_blocks(counts, 5):
            buffer[:] = block.transpose(0, 2, 1)
            yield buffer

    result = np.concatenate(list(model.stream(camera(), channel_axis=1)))
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result.transpose(0, 2, 1), streamed(model, counts))


def test_the_columns_that_were_learnt_are_repaired(rng, tmp_path):
    clean, noisy = noisy_landscape(rng, (160, 40, 16))
    noisy[:, 10, 3] += 0.15
    noisy[:, 25, 8] = 0
    gn.fit(noisy[:150]).save(tmp_path / "camera.npz")
    model = gn.Denoiser.load(tmp_path / "camera.npz")
    # Ten rows are too few to show either fault.
    ((result, std, repairs),) = model.stream([noisy[150:]], return_std=True, return_repairs=True)
    error = result - clean[150:]
    assert abs(error[:, 10, 3].mean()) < 0.03
    assert abs(error[:, 25, 8]).mean() < 0.05
    assert (repairs[:, 10, 3] == gn.Repair.STRIPE).all()
    assert (repairs[:, 25, 8] == gn.Repair.DEAD_LINE).all()
    assert np.isfinite(std).all()
    with pytest.raises(ValueError, match="knows the stripes of 40"):
        streamed(model, noisy[:, :30])


def test_it_runs_on_through_lost_rows_and_a_glint(scene):
    clean, noisy, model = scene
    lost, glint = np.full((96, 30, 16), -9999, "f4"), noisy[:48] + 50
    cube = np.concatenate([lost, noisy[:48], lost, glint, noisy])
    result = streamed(model, cube, nodata=-9999)
    np.testing.assert_array_equal(result == -9999, cube == -9999)
    assert psnr(clean[40:], result[-70:]) > psnr(clean[40:], model.apply(noisy)[40:]) - 0.2


def test_on_every_device(xp, scene):
    _, noisy, model = scene
    expected = streamed(model, noisy[:40], effort="low")
    blocks = list(model.stream(in_blocks(xp.asarray(noisy[:40]), 9), effort="low"))
    assert all(isinstance(block, xp.ndarray) for block in blocks)
    visiting = streamed(model, noisy[:40], effort="low", device="cpu" if xp is np else "cuda")
    for result in (np.concatenate([to_host(block) for block in blocks]), visiting):
        np.testing.assert_allclose(result, expected, atol=2e-3)


def test_memory_stays_flat(scene):
    _, noisy, model = scene
    rows, held = model.stream(itertools.repeat(noisy[:24]), effort="low"), []
    next(rows)
    tracemalloc.start()
    try:
        for count in (5, 40):
            sum(map(len, itertools.islice(rows, count)))
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 2 * noisy[:24].nbytes


def test_mistakes_are_explained(scene):
    _, noisy, model = scene
    for blocks, error, words in [
        (noisy, ValueError, r"line\[None\]"),
        ([noisy[:, :, :9]], ValueError, "fitted on 16 bands"),
        ([noisy[:5], noisy[:5, :20]], ValueError, "at row 5 has 20 columns"),
        ([noisy[:5], noisy[:5].astype(float)], ValueError, "of float64"),
        ([1000 * noisy], ValueError, "far outside"),
        ([np.ma.masked_greater(noisy, 1)], TypeError, "no masks"),
    ]:
        with pytest.raises(error, match=words):
            list(model.stream(blocks))
    with pytest.raises(ValueError, match="'bm3d' cannot stream"):
        gn.fit(noisy, "bm3d").stream([noisy])
    with pytest.raises(ValueError, match="Unknown effort"):
        model.stream([noisy], effort="most")
