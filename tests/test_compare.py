"""`gpunoise compare`, and the rival methods on the command line."""

import csv
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import gpunoise as gn
from gpunoise.methods import METHODS
from tests.scenes import fields


@pytest.fixture
def cube(rng, tmp_path):
    values = 1000 + 3000 * fields(rng, (34, 30, 12))
    np.save(tmp_path / "in.npy", values)
    return values


def table(path="t.csv"):
    return {row["method"]: row for row in csv.DictReader(Path(path).read_text().splitlines())}


def test_every_method_is_scored_on_the_same_draw(run, cube):
    status, printed = run(
        "compare in.npy --case speckle --speckle-variance 0.05 --seed 3 --csv t.csv --figure f.png"
    )
    assert status == 0
    assert list(table()) == ["noisy", *METHODS]
    clean, noisy = gn.simulate.noise_case(cube, "speckle", seed=3, speckle_variance=0.05)
    for method, result in (("noisy", noisy), ("bm3d", gn.denoise(noisy, "bm3d"))):
        scores = [
            score(clean, result) for score in (gn.metrics.mpsnr, gn.metrics.mssim, gn.metrics.sam)
        ]
        assert [float(cell) for cell in list(table()[method].values())[1:4]] == pytest.approx(
            scores, rel=1e-5
        )
        assert f"{method:<13}{scores[0]:10.2f}{scores[1]:9.4f}{scores[2]:10.2f}" in printed
    assert [row["seconds"] != "" for row in table().values()] == [False] + [True] * len(METHODS)
    assert imread("f.png").std() > 0.1


@pytest.mark.parametrize(
    ("case", "setting", "value"),
    [("poisson", "photons", 8), ("camera", "sigma", 0.06), ("soft-mixed", "sigma", 0.02)],
)
def test_the_noises_of_real_sensors_take_their_settings(run, cube, case, setting, value):
    assert (
        run(f"compare in.npy --case {case} --{setting} {value} --method auto --csv t.csv")[0] == 0
    )
    clean, noisy = gn.simulate.noise_case(cube, case, seed=0, **{setting: value})
    expected = [gn.metrics.mpsnr(clean, each) for each in (noisy, gn.denoise(noisy))]
    assert [float(row["mpsnr_db"]) for row in table().values()] == pytest.approx(expected, rel=1e-5)


def test_fill_and_empty_bands_do_not_change_the_scores(run, cube):
    damaged = np.pad(cube, ((8, 0), (0, 0), (0, 0)), constant_values=-9999)
    damaged[:, :, 6] = np.nan
    np.save("damaged.npy", damaged.transpose(2, 0, 1))
    run("compare in.npy --method bm3d --csv t.csv")
    assert (
        run("compare damaged.npy --channel-axis 0 --method bm3d,auto --csv d.csv --figure f.svg")[0]
        == 0
    )
    assert list(table("d.csv")) == ["noisy", "bm3d", "auto"]
    assert float(table("d.csv")["bm3d"]["mpsnr_db"]) == pytest.approx(
        float(table()["bm3d"]["mpsnr_db"]), abs=0.5
    )


def test_a_picture_has_no_spectral_angle(run, cube):
    np.save("picture.npy", cube[:, :, 0])
    assert (
        run("compare picture.npy --method epll-lmm --sigma 0.2 --csv t.csv --figure f.pdf")[0] == 0
    )
    assert float(table()["noisy"]["mpsnr_db"]) == pytest.approx(14, abs=0.5)
    assert table()["epll-lmm"]["sam_degrees"] == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method bm3d --method magic", "Unknown method 'magic'"),
        ("--case snow", "Unknown noise case"),
        ("--band 12", "not among 0 to 11"),
        ("--sigma 25", "Divide a deviation in 8-bit counts by 255"),
        ("--case poisson --photons 0", "photons must be above 0"),
        ("--csv in.npy --overwrite", "is the input"),
        ("--csv f.png --figure f.png", "its own file"),
        ("--figure f.txt", ".png"),
    ],
)
def test_mistakes_are_refused_before_any_work(run, cube, options, message):
    status, printed = run(f"compare in.npy {options}")
    assert message in status
    assert "MPSNR" not in printed


def test_denoise_takes_a_saved_prior(run, cube):
    prior = gn.fit_patch_prior(cube, components=2)
    prior.save("prior.npz")
    assert run("denoise in.npy out.npy --method epll-gmm --prior prior.npz --sigma 90")[0] == 0
    np.testing.assert_allclose(
        np.load("out.npy"), gn.denoise(cube, "epll-gmm", prior=prior, sigma=90), atol=1
    )
