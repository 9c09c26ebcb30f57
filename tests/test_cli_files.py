import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gpunoise as gn
from gpunoise.cli import failures, terminal
from tests.files import ENDINGS, by_gdal, contents, counts, names, rich_fields, save_envi
from tests.scenes import noisy_landscape

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def noisy(rng, folder):
    cube = counts(rng)[1]
    cube[0, :5] = -9999
    save_envi("in.img", cube, **rich_fields(20))
    return cube


def start(code, *arguments):
    """The command line in a process of its own, after `code` has run there."""
    program = f"{code}\nfrom gpunoise.cli.app import main\nmain()"
    environment = os.environ | {"PYTHONPATH": str(Path(gn.__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", program, *arguments], env=environment, **pipes)


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_command_takes_every_format(run, rng, ending):
    cube = counts(rng)[1]
    gn.io.write("a" + ending, cube)
    assert "40 x 36 x 20" in run(f"info a{ending}")[1]
    levels = json.loads(run(f"estimate a{ending} --json --device cpu")[1])["bands"]
    assert_allclose([band["sigma"] for band in levels], gn.estimate_sigma(cube), rtol=1e-4)
    assert "Signal:" in run(f"fit-noise a{ending} --device cpu")[1]
    assert "MPSNR" in run(f"compare a{ending} --method auto --bands 4: --band 19 --device cpu")[1]
    assert run(f"denoise a{ending} b{ending} --device cpu")[0] == 0
    expected = np.rint(gn.denoise(cube)).astype("i2")
    assert_array_equal(gn.io.read("b" + ending).data, expected, strict=True)


def test_info_tells_what_the_header_says(run, noisy):
    out = run("info in.img")[1]
    for fact in ("ENVI, BIL", "400.5 to 590.5 nm", "-9999", "2 (bad", "UTM", "0.3%"):
        assert fact in out


def test_a_quick_try_on_a_window_and_some_wavelengths(run, noisy):
    options = "--window 8:-2,4-33 --wavelengths 410.5:460,500: --bands :19 --device cpu"
    assert run(f"denoise in.hdr out.tif --dtype float32 {options}")[0] == 0
    bands = [1, 2, 3, 4, 5, *range(10, 19)]
    expected = gn.denoise(gn.io.read("in.hdr").select(slice(8, 38), slice(4, 34), bands))
    assert_array_equal(by_gdal("out.tif"), expected.data)
    assert_array_equal(gn.io.read("out.tif").wavelengths, 400.5 + 10 * np.array(bands))
    table = json.loads(run(f"estimate in.hdr --json {options}")[1])["bands"]
    assert [(row["band"], row["wavelength"]) for row in table[4:6]] == [(5, 450.5), (10, 500.5)]
    assert "400.5 to 590.5 nm" in run("denoise in.hdr x.tif --wavelengths 0.4:0.5")[0]


def test_the_residual_is_what_the_output_lacks(run, noisy):
    assert run("denoise in.hdr out.hdr --residual removed.hdr --device cpu")[0] == 0
    difference = np.where(noisy == -9999, np.nan, noisy - by_gdal("out.img"))
    assert_array_equal(by_gdal("removed.img"), difference)
    with rasterio.open("removed.img") as removed, rasterio.open("in.img") as source:
        assert (removed.scales, removed.transform) == (source.scales, source.transform)
        assert not any(removed.offsets)


def test_a_folder_goes_on_after_a_bad_file(run, rng):
    Path("in").mkdir()
    save_envi("in/a.img", counts(rng)[1])
    save_envi("in/b.img", counts(rng)[1], lines=99)
    picture = (255 * noisy_landscape(rng, (32, 32, 3))[1].clip(0, 1)).astype("u1")
    Image.fromarray(picture).save("in/c.jpg")
    for name in ("notes.txt", "a.sta", "._a.img"):
        Path("in", name).write_text("no scene")
    status, out = run("denoise in out --report pages --device cpu")
    assert status == "Error: 1 of 3 files failed: b.img."
    assert (out.count("Device:"), run.errors.count("Error: in/b.img holds")) == (1, 1)
    assert names("out") == ["a.hdr", "a.img", "c.png"]
    assert names("pages") == ["a.img.html", "c.png.html"]
    assert run("denoise in/a.hdr in/a.img tiffs/ --format tif --device cpu")[0] == 0
    assert_array_equal(by_gdal("tiffs/a.tif"), by_gdal("out/a.img"))


def test_no_output_of_a_batch_replaces_another_file_of_it(run, rng):
    for name in ("a.npy", "a.npz", "a.tif"):
        gn.io.write(name, counts(rng)[1])
    before = contents(".")
    assert "2 of 2" in run("denoise a.npy a.tif . --format tif --overwrite --device cpu")[0]
    assert contents(".") == before
    assert (
        "failed: a.npz" in run("denoise a.npy a.npz out --format tif --overwrite --device cpu")[0]
    )


def test_bad_usage_has_its_own_status(run):
    assert run("denoise only.hdr")[0] == run("denoise a b --colour")[0] == 2


def test_a_file_s_name_is_not_taken_for_a_keyword():
    message = "Cannot read nodata.tif or nodata/a. Pass channel_axis=0, nodata or dtype=.\x1b"
    expected = "Cannot read nodata.tif or nodata/a. Pass --channel-axis=0, --nodata or --dtype.?"
    assert failures.in_words(message) == expected


def test_the_bar_tells_the_time_remaining(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    now = [0]
    monkeypatch.setattr("rich.console.monotonic", lambda: now[0])
    with terminal.progress_bar() as progress:
        progress("Reading", 9, 10)
        for done in range(3):
            now[0] += 100
            progress("Denoising", done, 8)
    last = capsys.readouterr().err.rpartition("Denoising")[2]
    assert "25%" in last
    assert "0:10:00 left" in re.sub(r"\x1b\[[\d;]*m", "", last)


def test_help_loads_no_heavy_library():
    check = "import atexit, sys; atexit.register(lambda: print(sorted(sys.modules)))"
    out = start(check, "denoise", "--help").communicate()[0]
    assert "--max-memory" in out
    assert "'gpunoise.cli.app'" in out
    assert not any(f"'{name}'" in out for name in ("numpy", "numba", "rasterio", "matplotlib"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_whole_process_stays_under_max_memory(rng, folder):
    gn.io.write("in.tif", np.tile(counts(rng, (100, 100, 200))[1], (4, 4, 1)))
    code = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    line = "denoise in.tif out.nc --max-memory 650MB --effort low --device cpu"
    out = start(
        "import os; os.environ['GPUNOISE_THREADS'] = '2'\n" + code, *line.split()
    ).communicate()[0]
    assert "Saved:  out.nc" in out
    assert 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", out)[1]) < 650e6


STAND_IN = """
import sys, time, gpunoise
def denoise(scene, method, out, on_fit, **options):
    on_fit(gpunoise.Findings(None, 0, 1))
    out[:20] = scene.data[:20].astype(float)
    print("halfway", flush=True)
    {then}
    out[20:] = scene.data[20:].astype(float)
gpunoise.denoise = denoise
"""
"""A denoiser that stops halfway, so that the fault comes while the output is half written."""


@posix_only
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_leaves_nothing_that_looks_finished(noisy, name, status):
    save_envi("out.img", noisy[:2])
    before = contents(".")
    code = "import signal; signal.signal(2, signal.default_int_handler)"
    code += STAND_IN.format(then="time.sleep(60)")
    process = start(code, "denoise", "in.hdr", "out.hdr", "--overwrite", "--device", "cpu")
    assert "halfway\n" in process.stdout
    process.send_signal(getattr(signal, name))
    errors = process.communicate()[1]
    assert process.returncode == status
    after = contents(".")
    assert after.items() >= before.items()
    left = [path.suffix for path in after.keys() - before.keys()]
    assert left == [".partial"] * (name == "SIGKILL")
    assert errors.strip() == "Stopped. No unfinished output was kept." * (name != "SIGKILL")


@posix_only
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_disk_that_fills_up_gives_one_line(noisy, ending):
    """A limit on the size of files fails a write as a full disk does, here in the last step."""
    before = contents(".")
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    raw = ending in (".hdr", ".npy")
    code = "import resource\n" + STAND_IN.format(then=limit if raw else "pass")
    code = code.replace("gpunoise.denoise =", f"    {limit}\ngpunoise.denoise =")
    process = start(code, "denoise", "in.hdr", "out" + ending, "--device", "cpu")
    errors = [line for line in process.communicate()[1].splitlines() if "cannot hold" not in line]
    assert (process.returncode, len(errors)) == (1, 1), errors
    assert errors[0].startswith(f"Error: Cannot write out{ending} (")
    assert errors[0].endswith("Check the disk's free space.")
    assert contents(".") == before
    assert names(".") == ["in.hdr", "in.img"]


def test_text_that_the_terminal_cannot_show_does_not_stop_a_command(tmp_path):
    save_envi(tmp_path / "Zürich.img", np.ones((3, 3, 2), "i2"), map_info="{Zürich, 1, 1}")
    command = [sys.executable, "-m", "gpunoise", "info", tmp_path / "Zürich.hdr"]
    assert b"Z?rich" in subprocess.check_output(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
