"""Several GPUs, pinned memory, control groups and permissions, each on a stand-in."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpunoise as gn
from gpunoise import outputs
from gpunoise.backend import arrays, cgroups, cuda
from gpunoise.backend.memory import free_bytes
from gpunoise.engine.source import Source
from gpunoise.engine.target import InMemory
from gpunoise.engine.tiling import Cut
from gpunoise.inputs import as_cube
from gpunoise.ops import screen
from tests.emulator.arrays import pinned, traffic
from tests.files import ramp

MB = 1_000_000


def on_gpu(cupy, number, values):
    with cupy.cuda.Device(number):
        return cupy.asarray(values)


@pytest.mark.parametrize("home", [None, 0, 1, 2])
def test_a_mask_goes_to_the_gpu_of_the_data(emulated, home):
    data, mask = on_gpu(emulated, 1, ramp()), ramp() > 9
    given = mask.T if home is None else on_gpu(emulated, home, mask).T
    moved = arrays.move(given, data)
    assert (moved.device.id, emulated.cuda.Device().id, moved is given) == (1, 0, home == 1)
    assert_array_equal(moved.get(), mask.T)


@pytest.mark.parametrize("home", [None, 0, 1, 2])
def test_data_on_a_second_gpu_is_read_and_gathered_there(emulated, home):
    data, mask = on_gpu(emulated, 1, ramp(dtype="f4")), ramp()[:, :, 0] > 9
    given = mask if home is None else on_gpu(emulated, home, mask)
    source = Source.of(data, missing=given)
    # A mask that was stored apart arrives as it is, beside its window of the values.
    apart = source.reader.tile(Cut.of(np.s_[0:9, 0:8]), [data, given[:, :, None]])
    for cube in (as_cube(data, missing=given), source.read().cube, apart.cube):
        assert cube.masks[0].device.id == 1
        assert_array_equal(cube.masks[0].get()[:, :, 3], mask)
    result = InMemory(source)
    result.put(np.s_[0:4, 0:8], ramp(dtype="f4")[:4])
    result.put(np.s_[4:9, 0:8], data[4:])
    assert (result.cube.device.id, emulated.cuda.Device().id) == (1, 0)
    assert_array_equal(result.cube.get(), ramp())


@pytest.mark.parametrize("score", ["mpsnr", "mssim", "sam", "ergas"])
def test_scores_take_arrays_on_two_gpus(emulated, rng, score):
    reference, estimate = rng.integers(1, 99, (2, 14, 13, 3), "u1")
    score = getattr(gn.metrics, score)
    found = score(on_gpu(emulated, 1, reference), on_gpu(emulated, 2, estimate))
    assert found == pytest.approx(score(reference, estimate))


@pytest.mark.parametrize(
    "values", [ramp((50, 9, 7), ">i2"), ramp((1, 3, 900)), ramp((7, 9, 50)).T[::-1]]
)
def test_a_large_upload_goes_in_pieces_and_pins_nothing(emulated, monkeypatch, values):
    monkeypatch.setattr(arrays, "UPLOAD_BYTES", 1000)
    pinned.clear()
    traffic.clear()
    assert_array_equal(arrays.move(values, emulated).get(), values)
    assert not pinned
    assert values.nbytes / 1000 <= traffic["uploads"] <= 2 * values.nbytes / 1000


def test_a_launch_beyond_the_card_s_shared_memory_is_explained(emulated):
    name = cuda.instance_name("screen", np.dtype("f4"))
    with pytest.raises(gn.DeviceError, match=r"70,000 bytes of shared memory.*65,536"):
        cuda.launch(
            emulated,
            screen.KERNEL_FILE,
            name,
            blocks=1,
            threads=1,
            arguments=[],
            shared_bytes=70_000,
        )


V1_UNLIMITED = 9223372036854771712
GROUPS = {
    "Slurm under version 1": (
        "5:cpu,cpuacct:/\n4:memory:/slurm/uid_7/job_9/step_0\n0::/\n",
        "/ {} rw - cgroup cgroup rw,memory",
        {
            "slurm/uid_7/job_9/step_0/memory.limit_in_bytes": V1_UNLIMITED,
            "slurm/uid_7/job_9/memory.limit_in_bytes": 900 * MB,
            "slurm/uid_7/job_9/memory.usage_in_bytes": 850 * MB,
            "slurm/uid_7/job_9/memory.stat": f"inactive_file 0\ntotal_inactive_file {250 * MB}",
        },
    ),
    "a container under version 1": (
        "4:memory:/docker/abc/inner\n",
        "/docker/abc {} ro master:9 - cgroup cgroup rw,memory",
        {"inner/memory.limit_in_bytes": 400 * MB, "inner/memory.usage_in_bytes": 100 * MB},
    ),
    "a systemd slice that is shared": (
        "0::/user.slice/job.scope\n",
        "/ {} rw shared:4 - cgroup2 cgroup2 rw",
        {
            "user.slice/job.scope/memory.max": "max",
            "user.slice/job.scope/memory.high": 800 * MB,
            "user.slice/job.scope/memory.current": 100 * MB,
            "user.slice/memory.max": 1000 * MB,
            "user.slice/memory.current": 990 * MB,
            "user.slice/memory.stat": f"active_file {90 * MB}\ninactive_file {200 * MB}",
        },
    ),
    "a container under version 2": (
        "0::/\n",
        "/ {} rw - cgroup2 cgroup rw",
        {"memory.max": "max", "memory.high": 350 * MB, "memory.current": 50 * MB},
    ),
}


@pytest.mark.parametrize("kind", GROUPS)
def test_a_control_group_s_limit_counts(monkeypatch, tmp_path, kind):
    membership, mount, files = GROUPS[kind]
    mounts = f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {mount.format(tmp_path)}\n"
    for name, content in (files | {"self/cgroup": membership, "self/mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}".rstrip() + "\n")
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path / "self")
    assert free_bytes(np) == 300 * MB


def test_a_system_without_control_groups_has_no_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    assert cgroups.headroom(0) == np.inf


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("names", "mode"),
    [(["a.npy"], 0o400), (["a.tif"], 0o664), (["a.hdr", "a.img"], 0o440), (["a.zarr"], 0o700)],
)
def test_a_replaced_file_keeps_its_permissions(names, mode):
    gn.io.write(names[0], ramp())
    for name in names:
        os.chmod(name, mode)
    gn.io.write(names[0], 2 * ramp(), overwrite=True)
    assert {mode_of(name) for name in names} == {mode}
    assert_array_equal(gn.io.read(names[0]).data, 2 * ramp())


@pytest.mark.parametrize("windows", [False, True])
def test_the_staging_folder_is_private_only_where_files_do_not_inherit_that(
    monkeypatch, folder, windows
):
    """Python makes a folder private on Windows exactly when its mode is 0o700."""
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(outputs, "_ON_WINDOWS", windows)
    monkeypatch.setattr(os, "mkdir", lambda path, mode: modes.append(mode) or mkdir(path, mode))
    with outputs.replacing(folder / "a.txt", False) as stand_in:
        stand_in.touch()
    (folder / "plain.txt").touch()
    assert modes == [0o777 if windows else 0o700]
    assert mode_of("a.txt") == mode_of("plain.txt")


def test_the_program_tells_its_version(run):
    assert run("--version") == (0, f"gpunoise {gn.__version__}\n")
