"""Dask arrays, clusters on loopback, and xarray."""

import http.client
import os
import signal
import socket

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.engine import cluster as cluster_module
from gpunoise.pipeline import Pipeline
from tests.emulator.arrays import check_call
from tests.scenes import noisy_landscape, psnr
from tests.streaming import force_tiles, in_tiles

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
xr = pytest.importorskip("xarray")


@pytest.fixture
def noisy(rng):
    return noisy_landscape(rng, (96, 60, 20))[1]


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": None}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


def refuse_to_compute(*graph, **options):
    raise AssertionError("computed too early")


@pytest.mark.parametrize("chunks", [(40, 25, 20), (96, 60, 1), (-1, -1, -1)])
def test_a_dask_array_gives_a_lazy_one_whatever_its_chunks(monkeypatch, noisy, chunks):
    force_tiles(monkeypatch)
    lazy = da.from_array(noisy, chunks)
    with dask.config.set(scheduler=refuse_to_compute):
        result = gn.denoise(lazy)
    assert (result.shape, result.dtype, result.chunks) == (lazy.shape, np.float32, lazy.chunks)
    np.testing.assert_allclose(result.compute(), in_tiles(noisy)[0], atol=1e-4)


def test_a_small_dask_array_is_denoised_whole(noisy, denoise):
    bands_first = da.from_array(noisy.transpose(2, 0, 1), 32)
    missing = da.from_array(np.eye(96, 60, dtype=bool), 50)
    result = denoise(bands_first, channel_axis=0, missing=missing).compute()
    np.testing.assert_allclose(
        result.transpose(1, 2, 0), denoise(noisy, missing=missing.compute()), atol=1e-4
    )
    assert denoise(da.from_array(noisy[:, :, 0], 32)).compute().shape == (96, 60)


def test_the_fit_runs_once_and_no_chunk_is_held_meanwhile(monkeypatch, noisy):
    force_tiles(monkeypatch)
    events, fit = [], Pipeline.tile_job

    def logged_fit(*arguments):
        events.append("fitting")
        job = fit(*arguments)
        events.append("fitted")
        return job

    def load(block_id):
        events.append("read")
        return noisy[32 * block_id[0] :][:32]

    monkeypatch.setattr(Pipeline, "tile_job", logged_fit)
    chunks, meta = ((32,) * 3, (60,), (20,)), np.empty((0, 0, 0), np.float32)
    gn.denoise(da.map_blocks(load, chunks=chunks, meta=meta)).compute(num_workers=4)
    assert events[0] == "fitting"
    assert events[events.index("fitted") :] == ["fitted", "read", "read", "read"]


def test_error_bars_repairs_and_components_are_lazy_too(monkeypatch, noisy):
    force_tiles(monkeypatch)
    noisy[50, 30, 4] += 3
    lazy, model, fits = da.from_array(noisy.transpose(2, 0, 1), 16), gn.fit(noisy), []
    asked = {"return_std": True, "return_repairs": True}
    expected, prepare = gn.denoise(noisy, **asked), Pipeline.tile_job
    monkeypatch.setattr(Pipeline, "tile_job", lambda *given: fits.append(1) or prepare(*given))
    with dask.config.set(scheduler=refuse_to_compute):
        results = gn.denoise(lazy, channel_axis=0, **asked)
        components = model.components(lazy, channel_axis=0)
    assert [(each.dtype, each.chunks) for each in results] == [(t, lazy.chunks) for t in "ffB"]
    for result, wanted in zip(dask.compute(*results), expected, strict=True):
        np.testing.assert_allclose(result.transpose(1, 2, 0), wanted, atol=1e-4)
    assert len(fits) == 1
    assert components.shape == (len(model.spectra), 96, 60)
    np.testing.assert_allclose(
        components.compute().transpose(1, 2, 0), model.components(noisy), atol=1e-2
    )


def test_a_cluster_gives_error_bars_and_learns_the_same_model(monkeypatch, client, noisy, tmp_path):
    whole = gn.fit(noisy)
    force_tiles(monkeypatch, 3 * 10**6)
    expected = gn.denoise(noisy, return_std=True)[1]
    lazy = gn.denoise(da.from_array(noisy, 32), return_std=True)[1]
    gn.denoise(noisy, return_std=True, scheduler=client, out=(None, tmp_path / "std.npy"))
    for std in (lazy.compute(), np.load(tmp_path / "std.npy")):
        np.testing.assert_allclose(std, expected, atol=1e-4)
    remote = gn.fit(noisy, scheduler=client)
    np.testing.assert_allclose(remote.noise.sigma, whole.noise.sigma, rtol=1e-4)
    np.testing.assert_allclose(remote.signal_to_noise, whole.signal_to_noise, rtol=1e-3)


def test_labels_follow_error_bars_repairs_and_components(noisy, tmp_path):
    coords = {"wavelength": np.arange(20.0) + 400, "y": np.arange(96), "x": np.arange(60)}
    attrs = {"units": "W", "site": "Reno", "valid_min": -5, "_FillValue": -9.0, "fwhm": [5] * 20}
    cube = xr.DataArray(noisy.transpose(2, 0, 1), coords, list(coords), "radiance", attrs)
    cube[:, 3, 4] = -9
    clean, std, repairs = gn.denoise(cube, return_std=True, return_repairs=True)
    components = gn.fit(cube).components(cube)
    assert (clean.attrs, clean.name, std.name) == (attrs, "radiance", "radiance_std")
    assert std.attrs == {"units": "W", "site": "Reno", "fwhm": [5] * 20}
    assert std.coords.equals(cube.coords)
    assert std.isnull().sum() == 20
    assert repairs.attrs["flag_meanings"] == "impulse stuck dead_line stripe filled"
    assert "units" not in repairs.attrs
    assert (components.dims, components.attrs) == (("component", "y", "x"), {"site": "Reno"})
    assert components.x.equals(cube.x)
    path = tmp_path / "std.nc"
    gn.denoise(cube.chunk({"y": 32}), return_std=True, out=(None, path))
    with xr.open_dataset(path) as stored:
        np.testing.assert_allclose(stored["radiance_std"], std, atol=1e-4)
        assert "standard errors" in stored.attrs["history"]


def test_mistakes_show_before_anything_is_computed(noisy):
    lazy = da.from_array(noisy, 32)
    with pytest.raises(ValueError, match="Unknown effort"):
        gn.denoise(lazy, effort="max")
    with pytest.raises(ValueError, match="Unknown device"):
        gn.denoise(lazy, device="tpu")
    with pytest.raises(TypeError, match="Give out="):
        gn.denoise(lazy, progress=print)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        gn.denoise(lazy[lazy[:, 0, 0] > 0.5])


def test_a_dask_array_goes_to_a_file_and_to_the_estimators(monkeypatch, noisy, tmp_path):
    force_tiles(monkeypatch)
    lazy = da.from_array(noisy, 32)
    gn.denoise(lazy, out=tmp_path / "clean.npy")
    np.testing.assert_allclose(np.load(tmp_path / "clean.npy"), in_tiles(noisy)[0], atol=1e-4)
    np.testing.assert_allclose(gn.estimate_sigma(lazy), gn.estimate_sigma(noisy), rtol=0.02)


@pytest.mark.parametrize("persisted", [False, True])
def test_a_lazy_result_on_a_cluster(monkeypatch, client, noisy, persisted):
    force_tiles(monkeypatch, 3 * 10**6)
    lazy = da.from_array(noisy, 48) + 0
    result = gn.denoise(lazy.persist() if persisted else lazy)
    np.testing.assert_allclose(result.compute(), in_tiles(noisy)[0], atol=1e-4)


def test_a_file_is_denoised_at_a_scheduler_s_address(monkeypatch, cluster, noisy, tmp_path):
    gn.io.write(tmp_path / "in.hdr", noisy)
    scene, address = gn.io.read(tmp_path / "in.hdr"), cluster.scheduler_address
    np.testing.assert_allclose(
        gn.denoise(scene, scheduler=address).data, gn.denoise(noisy), atol=1e-4
    )
    force_tiles(monkeypatch, 3 * 10**6)
    gn.denoise(scene, out=tmp_path / "out.hdr", scheduler=address)
    np.testing.assert_allclose(
        gn.io.read(tmp_path / "out.hdr").data[:], in_tiles(noisy)[0], atol=1e-4
    )
    assert cluster_module.default_client() is None


def kill_a_worker(client, among=None):
    pids = client.run(os.getpid)
    os.kill(pids[(among or sorted(pids))[0]], signal.SIGKILL)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_worker_dies_while_tiles_are_denoised(monkeypatch, client, noisy):
    force_tiles(monkeypatch)
    before = set(client.nthreads())

    def kill(stage, done, total):
        if (stage, done) == ("Denoising", 2):
            kill_a_worker(client)

    result = in_tiles(noisy, scheduler=client, progress=kill)[0]
    assert before - set(client.nthreads())
    np.testing.assert_allclose(result, in_tiles(noisy)[0], atol=1e-4)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_the_worker_that_fits_a_lazy_result_dies(monkeypatch, client, rng):
    force_tiles(monkeypatch)
    clean, noisy = noisy_landscape(rng, (96, 60, 20))
    future, fitting = client.compute(gn.denoise(da.from_array(noisy, 48))), []
    while not fitting and not future.done():
        fitting = [at for at, keys in client.processing().items() if "gpunoise-fit" in str(keys)]
    kill_a_worker(client, fitting)
    result = future.result(timeout=120)
    assert fitting[0] not in client.nthreads()
    assert psnr(clean, result) > psnr(clean, gn.denoise(noisy)) - 0.1


def test_a_scheduler_that_does_not_answer(noisy):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        ours.bind(("127.0.0.1", 0))  # and never listens
        with pytest.raises(ConnectionError, match="No Dask scheduler answers"):
            gn.denoise(noisy, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


def test_workers_started_for_the_call_answer_nobody_else(noisy):
    pytest.importorskip("cryptography")
    with cluster_module.connected("local", "cpu") as client:
        address, info = client.scheduler.address, client.scheduler_info()
        assert all(at.startswith("tls://127.0.0.1:") for at in (address, *info["workers"]))
        with pytest.raises((OSError, TypeError)):
            distributed.Client(address, timeout=1, security=distributed.Security.temporary())
        (worker,) = info["workers"].values()
        for node, page in ((info, "/info/main/workers.html"), (worker, "/health")):
            web = http.client.HTTPConnection("127.0.0.1", node["services"]["dashboard"], timeout=9)
            web.request("GET", page)
            assert web.getresponse().status == 404
            web.close()
        np.testing.assert_allclose(
            gn.denoise(noisy, scheduler=client), gn.denoise(noisy), atol=1e-4
        )
    assert dask.config.get("distributed.scheduler.http.routes")


def enter_own_gpu():
    with cluster_module.own_gpu("cuda"):
        pass


@pytest.mark.parametrize("rotated", [False, True], ids=["plain", "as under dask-cuda"])
def test_a_worker_computes_on_the_gpu_that_it_claimed(emulated, monkeypatch, noisy, rotated):
    def pci_address(number):
        return f"0000:{(number + rotated * distributed.get_worker().name) % 2}1:00.0"

    entered, device = [], emulated.cuda.Device
    check_call("cuda.runtime.deviceGetPCIBusId", ())
    monkeypatch.setattr(emulated.cuda.runtime, "deviceGetPCIBusId", pci_address, raising=False)
    monkeypatch.setattr(emulated.cuda.runtime, "getDeviceCount", lambda: 2)
    monkeypatch.setattr(emulated.cuda, "Device", lambda *number: entered.extend(number) or device())

    options = {
        "processes": False,
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.Client(n_workers=2, threads_per_worker=1, **options) as threads:
        for address in [*threads.nthreads()] * 2:
            threads.submit(enter_own_gpu, workers=[address], pure=False).result()
        result = gn.denoise(noisy[:20, :20], effort="low", device="cuda", scheduler=threads)
    assert entered[:4] == ([0, 0, 0, 0] if rotated else [0, 1, 0, 1])
    np.testing.assert_allclose(result, gn.denoise(noisy[:20, :20], effort="low"), atol=2e-3)


def labelled(noisy, dims=("band", "y", "x")):
    coords = {dims[0]: np.linspace(400, 900, 20), "time": np.datetime64("2024-05-01")}
    return xr.DataArray(noisy.transpose(2, 0, 1), coords, dims, "radiance", {"units": "W"})


@pytest.mark.parametrize(
    "dims", [("band", "y", "x"), ("nu", "lat", "lon"), ("Wavelength", "a", "b")]
)
def test_a_data_array_keeps_its_labels_and_names_its_bands(noisy, dims):
    array = labelled(noisy, dims)
    xr.testing.assert_identical(gn.denoise(array).round(3) * 0, array * 0)
    result = gn.denoise(array)
    assert (result.name, result.attrs) == ("radiance", {"units": "W"})
    np.testing.assert_allclose(result.transpose(..., dims[0]), gn.denoise(noisy), atol=1e-4)
    np.testing.assert_allclose(gn.estimate_sigma(array), gn.estimate_sigma(noisy), rtol=1e-3)


def test_a_data_array_s_own_marks_of_missing_values(noisy):
    noisy[5:9, 5:9] = -9999
    array = labelled(noisy, ("p", "q", "r")).assign_attrs(_FillValue=-9999)
    absent = xr.DataArray(np.eye(60, 96, dtype=bool), dims=("r", "q"))
    result = gn.denoise(array, channel_axis="p", missing=absent).transpose("q", "r", "p")
    np.testing.assert_allclose(
        result, gn.denoise(noisy, nodata=-9999, missing=absent.values.T), atol=1e-4
    )
    with pytest.raises(ValueError, match="dimensions are"):
        gn.denoise(array, channel_axis="band")
    with pytest.raises(TypeError, match="variables: radiance"):
        gn.denoise(array.to_dataset())


@pytest.mark.parametrize("chunks", [None, {"y": 40}])
def test_a_data_array_in_a_file_is_read_by_windows(monkeypatch, noisy, tmp_path, chunks):
    pytest.importorskip("netCDF4")
    force_tiles(monkeypatch)
    labelled(noisy).to_netcdf(tmp_path / "in.nc")
    with xr.open_dataarray(tmp_path / "in.nc", chunks=chunks) as array:
        result = gn.denoise(array)
        assert result.chunks == array.chunks
        assert not array.variable._in_memory
        np.testing.assert_allclose(result.transpose(..., "band"), in_tiles(noisy)[0], atol=1e-4)
