"""Reading and writing files, and what files add to the denoiser's own time."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import gpunoise as gn
from bench import peers
from bench.context import mirrored
from bench.speed.inputs import LAYOUTS, on
from bench.speed.process import COMMAND, in_new_process

FORMATS = ("bsq", "bil", "bip", "tif", "h5", "nc", "zarr", "mat", "npy", "npz")
STREAM = """
import sys, gpunoise as gn
options = {"max_memory": "2GB", "device": sys.argv[1], "on_fit": lambda found: print(found.tiles)}
gn.denoise(gn.io.read("noisy.hdr"), out="clean.hdr", **options)
"""

lineup = partial(pytest.mark.lineup, variants=())
each_way = pytest.mark.parametrize("direction", ["write", "read"])


def _read(path):
    return np.asarray(gn.io.read(path).data)


def _counts(given):
    return np.rint(8000 * given.noisy).astype(np.int16)


def _one_way(race, direction, write, read, data, **figures):
    if direction == "read":
        write()
    race(write if direction == "write" else read, data=data, **figures)


@lineup(peers=["rasterio"])
@each_way
@pytest.mark.parametrize("ending", ["bsq", "tif"])
@on(*LAYOUTS)
def time_io(race, given, tmp_path, ending, direction):
    """ENVI and GeoTIFF files."""
    path = tmp_path / f"scene.{ending}"
    scene = gn.io.Scene.of_array(given.noisy, channel_axis=given.channel_axis)
    write, read = partial(gn.io.write, path, scene, overwrite=True), partial(_read, path)
    if race.is_peer:
        write = partial(peers.rasterio_write, path, np.asarray(scene.data))
        read = partial(peers.rasterio_read, path)
    _one_way(race, direction, write, read, given.noisy)


@lineup()
@each_way
@pytest.mark.parametrize("ending", FORMATS)
def time_formats(race, inputs, tmp_path, ending, direction):
    """1280×307×191 of int16 in each format: written from floats and flushed, and read back."""
    path, cube = tmp_path / f"scene.{ending}", _counts(inputs("paper_faint"))
    scene = replace(gn.io.Scene.of_array(cube), data=cube.astype(np.float32))
    write, read = partial(gn.io.write, path, scene, overwrite=True), partial(_read, path)
    _one_way(race, direction, write, read, cube, per=("byte", cube.nbytes))


@lineup(ours=["call", "command"], peers=["in_memory"])
@pytest.mark.parametrize(
    ("ending", "repeats"), [("bsq", 1), ("bil", 1), ("bip", 1), ("tif", 1), ("bil", 4)]
)
def time_file_to_file(race, context, inputs, tmp_path, ending, repeats):
    """Repeats of 1280×307×191 int16, beside the call in memory plus a copy of the file."""
    # The denoiser is fastest on strong noise, so the share of the files shows most there.
    scene, device = _counts(inputs("paper_gaussian")), context.device
    cube = mirrored(scene, repeats * len(scene), scene.shape[1])
    source, output = tmp_path / f"in.{ending}", tmp_path / f"out.{ending}"
    gn.io.write(source, cube)
    gn.denoise(cube[:64], device=device)  # compiles
    arguments = ["denoise", source.name, output.name, "--device", device]
    calls = {
        "call": lambda: gn.denoise(gn.io.read(source), out=output, device=device),
        "command": in_new_process(race, COMMAND, arguments, tmp_path),
        "in_memory": lambda: (gn.denoise(cube, device=device), shutil.copyfile(source, output)),
    }
    race(calls[race.name], once=True)


def _write_flight_line(path, period, rows, case):
    """An ENVI file of float32 by lines, which repeats `period` with fresh noise."""
    with path.with_suffix(".img").open("wb") as file:
        for top in range(0, rows, len(period)):
            strip = gn.simulate.noise_case(period, case, seed=top).noisy[: rows - top]
            file.write(strip.transpose(0, 2, 1).tobytes())
    sizes = f"samples = {period.shape[1]}\nlines = {rows}\nbands = {period.shape[2]}"
    path.write_text(f"ENVI\n{sizes}\ndata type = 4\ninterleave = bil\nbyte order = 0\n")


@lineup(peers=["in_memory"])
@pytest.mark.parametrize(
    ("case", "size"), [("faint", "1GB"), ("gaussian", "1GB"), ("gaussian", "10GB")]
)
def time_flight_line(race, context, sized, tmp_path, case, size):
    """1000 columns of 198 bands from file to file with max_memory="2GB", in a new process."""
    if race.is_peer and size != "1GB":
        pytest.skip("too large to hold in memory")
    scene = mirrored(context.base_scene()[1].astype(np.float32), *sized(200, 1000))
    period = gn.simulate.noise_case(scene).clean
    (rows,) = sized(round(int(size.removesuffix("GB")) * 1e9 / period[0].nbytes))
    _write_flight_line(tmp_path / "noisy.hdr", period, rows, case)
    noisy, denoise = gn.io.read(tmp_path / "noisy.hdr"), partial(gn.denoise, device=context.device)
    if race.is_peer:
        race(denoise, noisy.data[:], once=True)
        return
    denoise(noisy.data[:64, :64])  # compiles
    call = in_new_process(race, STREAM, [context.device], tmp_path)
    race(lambda: race.note(Tiles=int(call())), once=True, per=("pixel", rows * period.shape[1]))
    top = (rows // len(period) - 1) * len(period)
    end = gn.io.read(tmp_path / "clean.hdr").data[top : top + len(period)]
    race.note(**{"MPSNR near the end": float(gn.metrics.mpsnr(period, end))})
