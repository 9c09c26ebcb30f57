import json
import re

import numpy as np
import pytest
from matplotlib.image import imread
from PIL import Image

import gpunoise as gn
from tests.files import names
from tests.scenes import noisy_landscape


@pytest.fixture
def noisy(rng, tmp_path):
    cube = noisy_landscape(rng)[1]
    np.save(tmp_path / "in.npy", cube)
    return cube


def test_demo(run):
    status, out = run("demo")
    assert status == 0
    before, after = map(float, re.search(r"([\d.]+) dB before, ([\d.]+) dB after", out).groups())
    assert after > before + 12
    assert re.search(r"Time: +[\d.]+ s", out)
    assert imread("gpunoise-demo.png").std() > 0.1


def test_denoise_replaces_a_file_only_when_told(run, noisy, tmp_path):
    (tmp_path / "out.npy").write_text("precious")
    assert "--overwrite" in run("denoise in.npy out.npy")[0]
    assert (tmp_path / "out.npy").read_text() == "precious"
    assert run("denoise in.npy out.npy --overwrite --device cpu")[0] == 0
    np.testing.assert_array_equal(np.load("out.npy"), gn.denoise(noisy))
    assert names(tmp_path) == ["in.npy", "out.npy"]


def test_a_noise_model_is_saved_and_used(run, noisy):
    noisy[:, 7, 3], noisy[5, 5] = 0, np.nan
    np.save("in.npy", noisy)
    status, out = run("fit-noise in.npy sensor.json --device cpu")
    assert status == 0
    assert "dead lines in 1 of 32 bands" in out
    assert "--overwrite" in run("fit-noise in.npy sensor.json")[0]
    assert (
        run("denoise in.npy out.npy --noise sensor.json --fill --effort low --device cpu")[0] == 0
    )
    expected = gn.denoise(noisy, noise=gn.NoiseModel.load("sensor.json"), fill=True, effort="low")
    np.testing.assert_array_equal(np.load("out.npy"), expected)
    assert run("denoise in.npy same.npy --sigma 0 --device cpu")[0] == 0
    np.testing.assert_allclose(np.load("same.npy")[:, 8:], noisy[:, 8:], atol=1e-3)


def test_the_gpu_is_picked_and_named(run, noisy, emulated):
    status, out = run("denoise in.npy out.npy")
    assert (status, out.splitlines()[0]) == (0, "Device: Emulated GPU")
    np.testing.assert_allclose(np.load("out.npy"), gn.denoise(noisy), atol=1e-3)
    assert "Emulated GPU" in run("info")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("denoise absent.npy out.npy", "absent.npy is not a file"),
        ("denoise in.npy in.npy --overwrite", "is the input"),
        ("denoise in.npy nowhere/out.npy", "nowhere does not exist"),
        ("denoise in.npy out.doc", "End its name in"),
        ("denoise in.npy out.png", "PNG cannot hold float32"),
        ("denoise in.npy out.png --dtype uint8", "cannot hold 32 bands"),
        ("denoise in.npy out.hdr --dtype float16", "ENVI cannot hold float16. Give --dtype one"),
        ("denoise in.npy out.npy --dtype big", "Unknown data type"),
        ("denoise in.npy out.npy --variable x", "Leave out --variable."),
        ("denoise in.npy out.npy --window 5:9", "rows and columns"),
        ("denoise in.npy out.npy --window 50:60,:", "the 40 rows"),
        ("denoise in.npy out.npy --bands 32", "bands 0 to 31"),
        ("denoise in.npy out.npy --bands red", "Cannot read 'red' in --bands"),
        ("denoise in.npy out.npy --wavelengths 400:500", "gives no wavelengths"),
        ("denoise in.npy out.npy --max-memory lots", "--max-memory is 'lots'"),
        ("denoise in.npy out.npy --noise absent.json", "absent.json: No such file"),
        ("denoise in.npy out.npy --report out.pdf", "in .html"),
        ("denoise in.npy out.npy --residual out.npy", "also another input or output"),
        ("denoise in.npy a.img --residual a.dat", "also another input or output"),
        ("denoise in.npy out.npy --residual in.npy --overwrite", "is the input"),
        ("denoise in.npy out.npy --format tif", "is for a folder"),
        ("denoise in.npy first.npy text.npy --overwrite", "must be a folder"),
        ("denoise in.npy first.npy out --format doc", "Unknown --format"),
        ("denoise in.npy first.npy out --method magic", "Unknown method"),
        ("denoise cut.npy out.npy", "184,439 bytes, but its header describes 184,448"),
        ("denoise text.npy out.npy", "complete .npy file"),
        ("denoise objects.npy out.npy", "complete .npy file"),
        ("denoise first.npy out.npy", "--channel-axis=0"),
        ("denoise in.npy out.npy --method magic", "Unknown method"),
        ("denoise in.npy out.npy --device tpu", "Unknown device"),
        ("estimate in.npy --method magic", "Unknown method"),
        ("estimate in.npy --plot text.npy", "--overwrite"),
        ("estimate in.npy --plot plot.doc", "End its name"),
        ("estimate palette.png", "convert it to RGB"),
        ("estimate cut.png", "Cannot read the picture"),
        ("demo --case pink", "Unknown noise case"),
        ("demo --output in.npy", "--overwrite"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(run, noisy, tmp_path, line, message):
    (tmp_path / "cut.npy").write_bytes((tmp_path / "in.npy").read_bytes()[:-9])
    (tmp_path / "text.npy").write_text("1, 2, 3")
    Image.new("P", (20, 20)).save("palette.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "palette.png").read_bytes()[:30])
    np.save("objects.npy", np.array([[{}]]))
    np.save("first.npy", np.ones((3, 99, 99)))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _ = run(line)
    assert message in status
    assert "\n" not in status
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_info(run, noisy):
    assert gn.__version__ in run("info")[1]
    assert "40 x 36 x 32" in run("info in.npy")[1]


def test_estimate_prints_each_band(run, noisy):
    status, out = run("estimate in.npy --plot bands.png")
    table = np.loadtxt(out.splitlines()[4:])
    assert status == 0
    assert f"Peak:   {np.ptp(noisy):g}" in out
    np.testing.assert_allclose(table[:, 1], gn.estimate_sigma(noisy), rtol=1e-3)
    np.testing.assert_allclose(table[:, 2], gn.blind_psnr(noisy), atol=0.01)
    np.testing.assert_allclose(table[:, 3], noisy.mean(axis=(0, 1)) / table[:, 1], rtol=1e-3)
    assert imread("bands.png").std() > 0.02


@pytest.mark.parametrize(("dtype", "sigma"), [(np.uint8, 8), (np.uint16, 900)])
def test_estimate_reads_pictures_in_their_own_units(run, rng, dtype, sigma):
    Image.fromarray(np.rint(rng.normal(15 * sigma, sigma, (99, 99))).astype(dtype)).save("in.png")
    status, out = run("estimate in.png --json --method em --plot mixture.png")
    result = json.loads(out)
    assert status == 0
    assert (result["peak"] == 255) == (dtype == np.uint8)
    assert result["bands"][0]["sigma"] == pytest.approx(sigma, rel=0.05)
    assert imread("mixture.png").std() > 0.02


def test_estimate_keeps_json_valid_without_noise(run):
    np.save("flat.npy", np.ones((20, 20)))
    status, out = run("estimate flat.npy --json --plot flat.svg")
    assert status == 0
    assert json.loads(out)["bands"] == [{"band": 0, "sigma": 0, "psnr_db": None, "snr": None}]
