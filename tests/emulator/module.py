"""The `cupy` module of the emulated backend."""

import contextlib
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.emulator import kernels
from tests.emulator.arrays import Array, check_call, on_device, traffic


class _Forwarding(ModuleType):
    """Answers any name with NumPy's function of that name, made strict."""

    def __init__(self, prefix, source):
        super().__init__("cupy")
        self._prefix, self._source = prefix, source

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return on_device(self._prefix + name, getattr(self._source, name))


class _Device(contextlib.nullcontext):
    id = 0
    attributes = kernels.ATTRIBUTES

    def use(self):
        check_call("cuda.Device.use", ())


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
        return Array(np.asarray(values._values, dtype))
    traffic["uploads"] += 1
    return Array(np.array(values, dtype))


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
cupy = _Forwarding("", np)
vars(cupy).update(
    _checked(
        "",
        ndarray=Array,
        asarray=_asarray,
        empty=_empty,
        RawModule=kernels.RawModule,
        get_default_memory_pool=lambda: _pool,
        linalg=_Forwarding("linalg.", np.linalg),
        cuda=SimpleNamespace(
            Device=_Device,
            Stream=_Stream,
            get_current_stream=lambda: _Stream(False),
            runtime=SimpleNamespace(**_runtime),
        ),
        random=SimpleNamespace(
            default_rng=lambda seed: _Forwarding("random.Generator.", np.random.default_rng(seed))
        ),
    )
)
