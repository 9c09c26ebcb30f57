"""What a file takes to read and to write is known, and refused, before it is taken."""

import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.io import loadmat, savemat

from gpunoise import io
from gpunoise.backend import memory
from gpunoise.io.writing import plan
from tests.files import ENDINGS, ramp

pytestmark = pytest.mark.usefixtures("folder")

CUBE = ramp((900, 1000, 3), "u1")
WHOLE = {
    "a.npz": lambda: np.savez_compressed("a.npz", cube=CUBE),
    "a.mat": lambda: savemat("a.mat", {"s": {"cube": CUBE, "wl": [1, 2, 3]}}, do_compression=True),
    "a.png": lambda: Image.fromarray(CUBE).save("a.png", compress_level=1),
    "a.jpg": lambda: Image.fromarray(CUBE).save("a.jpg"),
}


def peak_of(call):
    """Its result, and the most that NumPy and Python held meanwhile."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_loads_whole_waits_for_its_first_window(monkeypatch, name):
    WHOLE[name]()
    io.read(name)  # for the imports
    monkeypatch.setattr("gpunoise.io.containers.mat5._PIECE_BYTES", 1 << 16)
    scene, peak = peak_of(lambda: io.read(name))
    assert peak < CUBE.nbytes / 4
    assert scene.buffers.loaded == scene.select(slice(5), bands=[1]).buffers.loaded == CUBE.nbytes
    with monkeypatch.context() as patched:
        patched.setattr(memory, "free_bytes", lambda xp: CUBE.nbytes - 1)
        for refused in (lambda: io.read(name), lambda: scene.data[0]):
            with pytest.raises(MemoryError, match="read in parts"):
                refused()
    if name != "a.jpg":
        assert_array_equal(scene.data[5:, ::-3], CUBE[5:, ::-3])
    assert len(pickle.dumps(scene.data)) < 2000


@pytest.mark.parametrize("bands", [1, 4096])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_stated_buffers_cover_what_is_taken(ending, bands):
    bands = min(bands, 300) if ending == ".tif" else bands  # rasterio crawls when it is traced
    side = int((1.2e7 / bands) ** 0.5)
    like = io.Scene.of_array(np.broadcast_to(np.int16(7), (side, side + 1, bands)), 2)
    io.write("warm" + ending, ramp())
    buffers = plan("a" + ending, like, None, False).buffers
    assert peak_of(lambda: io.write("a" + ending, like))[1] <= buffers.total(io.lazy.STRIP_BYTES)
    scene = io.read("a" + ending, channel_axis=None if bands == 1 else 2)
    window, peak = peak_of(lambda: scene.data[1:])
    assert peak - window.nbytes <= scene.buffers.total(window.nbytes)


def test_a_mat_file_that_cannot_be_put_together_is_refused_before_the_work(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda xp: 200e6)
    with pytest.raises(MemoryError, match="written in parts"):
        plan("a.mat", io.Scene.of_array(np.broadcast_to(np.uint8(0), (999, 998, 99))), None, False)


@pytest.mark.parametrize("compressed", [False, True])
def test_mat_5_is_listed_as_scipy_loads_it(compressed):
    cube = ramp((40, 36, 30), "f4")
    inner = {"flag": True, "none": np.empty((0, 0)), "z": 1j, "names": ["µ1", "b "], "empty": ""}
    fields = {"many": np.zeros(2, [("a", "f8")]), "inner": inner, "cube": cube, "n": np.int8(-3)}
    savemat(
        "a.mat", {"s": fields, "text": "Pavia", "gt": ramp((40, 36)) > 9}, do_compression=compressed
    )
    scene = io.read("a.mat")
    assert_array_equal(scene.data[3:, 1::2, 7:], cube[3:, 1::2, 7:], strict=True)
    assert scene.buffers.loaded == cube.nbytes * compressed
    with pytest.warns(UserWarning, match="cannot hold: s/many, s/inner/z.$"):
        io.write("b.npz", scene)
    with np.load("b.npz") as saved:
        assert (saved["text"], saved["s/n"], saved["s/inner/flag"], saved["s/inner/empty"]) == (
            "Pavia",
            -3,
            True,
            "",
        )
        assert list(saved["s/inner/names"]) == ["µ1", "b"]
        assert_array_equal(saved["gt"], ramp((40, 36)) > 9, strict=True)


def test_mat_5_with_big_endian_doubles_that_are_stored_as_integers():
    def element(kind, data):
        return struct.pack(">II", kind, len(data)) + data + bytes(-len(data) % 8)

    values = ramp((40, 36, 30), ">u2")
    parts = [
        (6, struct.pack(">II", 6, 0)),
        (5, struct.pack(">3i", *values.shape)),
        (1, b"cube"),
        (4, values.tobytes("F")),
    ]
    matrix = element(14, b"".join(element(*part) for part in parts))
    Path("a.mat").write_bytes(b"MATLAB 5.0 MAT-file".ljust(124) + b"\1\0MI" + matrix)
    assert_array_equal(loadmat("a.mat")["cube"], values)
    assert_array_equal(io.read("a.mat").data[...], values.astype(float), strict=True)


def test_damage_within_a_compressed_mat_file_is_found(rng):
    savemat("a.mat", {"cube": rng.integers(0, 256, (99, 98, 20), "u1")}, do_compression=True)
    with open("a.mat", "r+b") as file:
        file.seek(150_000)
        file.write(b"damage")
    with pytest.raises(ValueError, match="damaged"):
        io.read("a.mat").data[0]
