"""Fitting, saving and shipping the priors of EPLL."""

from pathlib import Path

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.methods.bandwise.epll import prior as prior_module
from gpunoise.methods.bandwise.epll.prior import KINDS, shipped_prior
from tests.scenes import psnr

FIELDS = ("weights", "axes", "scales", "shapes")


def weave(rng, side=64):
    """Fine waves in patches, such as no photograph has."""
    rows, cols = np.indices((side, side)) + rng.integers(99, size=(2, 1, 1))
    phases = np.where((rows // 24 + cols // 24) % 2, 2.2 * rows + 0.9 * cols, 1.3 * (cols - rows))
    return 0.5 + 0.3 * np.sin(phases)


@pytest.mark.parametrize("kind", KINDS)
def test_a_prior_of_ones_own_images_beats_that_of_photographs(rng, kind):
    prior = gn.fit_patch_prior([weave(rng) for _ in range(3)], kind, components=6)
    assert repr(prior) == f"<PatchPrior: {kind}, 6 components>"
    clean = weave(rng)
    noisy = clean + 0.15 * rng.normal(size=clean.shape)
    own, shipped = (
        gn.denoise(noisy, f"epll-{kind}", sigma=0.15, prior=one) for one in (prior, None)
    )
    assert psnr(clean, own) > psnr(clean, shipped) + 2


def test_the_fit_is_seeded_and_takes_cubes_gaps_and_any_units(xp, rng):
    pictures = [weave(rng, 40) + 0.05 * rng.normal(size=(40, 40)) for _ in range(2)]
    pictures[0][:5, :9] = np.nan
    cube = np.nan_to_num(
        np.stack([1024 * pictures[0], np.ones((40, 40)), pictures[1] / 64]), nan=-9
    )
    first, other = (gn.fit_patch_prior(pictures, components=2, seed=seed) for seed in (0, 1))
    again = gn.fit_patch_prior(xp.asarray(cube), components=2, channel_axis=0, nodata=-9)
    np.testing.assert_array_equal(again.scales, first.scales)
    assert (other.scales != first.scales).any()


@pytest.mark.parametrize(("draw", "shape"), [("normal", 2), ("laplace", 1)])
def test_shapes_are_recovered(rng, draw, shape):
    # Gaussian patches whose variance is exponential have Laplacian coefficients.
    sizes = np.sqrt(rng.exponential(size=(900, 1, 1))) if draw == "laplace" else 1
    column = np.pad(
        sizes * rng.normal(size=(900, 8, 8)), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan
    )
    prior = gn.fit_patch_prior(column.reshape(-1, 8), "ggmm", components=1)
    assert np.median(prior.shapes) == pytest.approx(shape, abs=0.21)


def test_small_images_get_few_components(rng):
    assert len(gn.fit_patch_prior(rng.random((30, 30))).weights) == 2


def test_a_saved_prior_loads_whole(tmp_path):
    shipped_prior("ggmm").save(tmp_path / "prior")
    loaded = gn.PatchPrior.load(tmp_path / "prior")
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(shipped_prior("ggmm"), name))


def test_version_1_still_opens():
    prior = gn.PatchPrior.load(Path(__file__).parent / "data" / "patch-prior-v1.npz")
    assert prior.weights.tolist() == [1]
    np.testing.assert_allclose(prior.scales[0], np.geomspace(2, 0.01, 63), rtol=1e-6)
    np.testing.assert_array_equal(prior.shapes[0], np.resize([0.3, 1, 2], 63))
    np.testing.assert_allclose(
        prior.axes[0, 0, :8], np.cos(np.pi * np.arange(0.5, 8) / 8) / 32**0.5, atol=1e-4
    )


def test_the_shipped_priors_are_small_and_credited():
    files = list(prior_module._SHIPPED.iterdir())
    assert sum(file.stat().st_size for file in files) < 5e6
    assert "CREDITS.md" in [file.name for file in files]
    assert [(shipped_prior(kind).kind, len(shipped_prior(kind).weights)) for kind in KINDS] == [
        (kind, 200) for kind in KINDS
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"patch_prior_version": 2}, "version 2.*Upgrade"),
        ({"scales": np.ones(3)}, "not a whole patch prior .*scales must be"),
        ({"axes": np.ones((1, 63, 64))}, "orthonormal"),
        ({"shapes": np.full((1, 63), 2.5)}, "tenths"),
        ({"weights": np.array([None])}, "not a whole patch prior"),
    ],
)
def test_bad_files(tmp_path, change, message):
    with np.load(Path(__file__).parent / "data" / "patch-prior-v1.npz") as stored:
        np.savez(tmp_path / "bad.npz", **{**stored, **change})
    with pytest.raises(ValueError, match=message):
        gn.PatchPrior.load(tmp_path / "bad.npz")


@pytest.mark.parametrize("kept", [0, 3000])
def test_a_truncated_file(tmp_path, kept):
    (tmp_path / "cut.npz").write_bytes((prior_module._SHIPPED / "gmm.npz").read_bytes()[:kept])
    with pytest.raises(ValueError, match="not a whole patch prior"):
        gn.PatchPrior.load(tmp_path / "cut.npz")


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "hold 0 patches"),
        (np.ones((50, 50)), {}, "Constant images do not count"),
        (np.eye(50), {"kind": "cauchy"}, "Unknown kind"),
        (np.eye(50), {"components": 0}, "from 1 to 1000"),
    ],
)
def test_bad_fits(images, options, message):
    with pytest.raises(ValueError, match=message):
        gn.fit_patch_prior(images, **options)


def test_a_prior_of_another_kind_is_refused(rng):
    with pytest.raises(ValueError, match="Choose the method epll-lmm"):
        gn.denoise(weave(rng), "epll-gmm", prior=shipped_prior("lmm"))
