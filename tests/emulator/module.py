"""The `cupy` module of the emulated backend."""

import contextlib
import functools
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np

from tests.emulator import kernels
from tests.emulator.arrays import Array, check_call, current_device, on_device, pinned, traffic


class Card(NamedTuple):
    """The limits of a kind of GPU."""

    shared_kilobytes: int
    """For one block."""
    resident_threads: int
    """On one multiprocessor."""


CARDS = {"turing": Card(64, 1024), "ada": Card(99, 1536), "hopper": Card(227, 2048)}


class _Forwarding(ModuleType):
    """Answers any name with NumPy's function of that name, made strict."""

    def __init__(self, prefix, source):
        super().__init__("cupy")
        self._prefix, self._source = prefix, source

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return on_device(self._prefix + name, getattr(self._source, name))


class _Device:
    def __init__(self, attributes, number=None):
        self.attributes, self.id = attributes, current_device.id if number is None else number

    def __enter__(self):
        self._before, current_device.id = current_device.id, self.id
        return self

    def __exit__(self, *error):
        current_device.id = self._before

    def use(self):
        check_call("cuda.Device.use", ())
        current_device.id = self.id


class _Stream(contextlib.AbstractContextManager):
    def __init__(self, non_blocking):
        check_call("cuda.Stream", ("non_blocking",))

    def __exit__(self, *error):
        pass

    def synchronize(self):
        check_call("cuda.Stream.synchronize", ())


def _asarray(values, dtype=None):
    check_call("asarray", ("dtype",))
    if isinstance(values, Array):
        elsewhere = values.device.id != current_device.id
        return Array(np.array(values._values, dtype, copy=elsewhere or None))
    traffic["uploads"] += 1
    array = Array(np.array(values, dtype))
    pinned.add(1 << (array.nbytes - 1).bit_length())  # CuPy's pool rounds up to a power of two
    return array


def _empty(shape, dtype=float):
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8)[:] = 1 if values.dtype == bool else 0xFF  # reads as NaN
    return Array(values)


def _checked(prefix, **members):
    for name in members:
        check_call(prefix + name, ())
    return members


_pool = SimpleNamespace(
    **_checked("cuda.MemoryPool.", free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)
)
_runtime = _checked(
    "cuda.runtime.",
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda device: {"name": b"Emulated GPU"},
    memGetInfo=lambda: (8 << 30, 8 << 30),
)


@functools.cache
def cupy_for(card):
    """The module for a machine whose GPUs have the limits of `card`."""
    shared_bytes = 1024 * card.shared_kilobytes
    attributes = {
        "MultiProcessorCount": 2,
        "MaxThreadsPerMultiProcessor": card.resident_threads,
        "MaxSharedMemoryPerBlockOptin": shared_bytes,
    }
    members = _checked(
        "",
        ndarray=Array,
        asarray=_asarray,
        empty=_empty,
        RawModule=functools.partial(kernels.RawModule, shared_bytes),
        get_default_memory_pool=lambda: _pool,
        linalg=_Forwarding("linalg.", np.linalg),
        cuda=SimpleNamespace(
            Device=functools.partial(_Device, attributes),
            Stream=_Stream,
            get_current_stream=lambda: _Stream(False),
            runtime=SimpleNamespace(**_runtime),
        ),
        random=SimpleNamespace(
            default_rng=lambda seed: _Forwarding("random.Generator.", np.random.default_rng(seed))
        ),
    )
    module = _Forwarding("", np)
    vars(module).update(members)
    return module


cupy = cupy_for(CARDS["turing"])
"""What launches on the card with the least shared memory launches on any."""
