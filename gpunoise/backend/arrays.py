"""The namespace that owns an array, and moves between devices and libraries."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpunoise.backend import cuda

Array: TypeAlias = Any
"""A NumPy or CuPy array. The two share an interface but no type."""
HostArray: TypeAlias = NDArray[Any]
Namespace: TypeAlias = Any
"""The numpy or cupy module."""

UPLOAD_BYTES = 16 << 20
"""The most that goes to a GPU in one piece, and so the most host memory that `move` adds."""


def on_gpu(array: object) -> bool:
    """Whether `array` is a CuPy array. Never imports CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def namespace(array: Array) -> Namespace:
    """The module whose functions work on `array`."""
    return sys.modules["cupy"] if on_gpu(array) else np


def to_host(array: Array) -> HostArray:
    """`array` as a NumPy array. On a GPU this waits for all queued work."""
    return np.asarray(array.get() if on_gpu(array) else array)


def send_together(xp: Namespace, *tables: HostArray, dtype: Any = None) -> list[Array]:
    """Small `tables` on the device, in one upload. They get the `dtype`, or else a common one."""
    packed = xp.asarray(np.concatenate([*map(np.ravel, tables)], dtype=dtype, casting="unsafe"))
    ends = np.cumsum([np.size(table) for table in tables]).tolist()
    return [
        packed[end - np.size(table) : end].reshape(np.shape(table))
        for table, end in zip(tables, ends, strict=True)
    ]


def fetch_together(*arrays: Array) -> list[HostArray]:
    """Small `arrays` on the host, in a common type, after one wait."""
    packed = to_host(namespace(arrays[0]).concatenate([array.reshape(-1) for array in arrays]))
    parts = np.split(packed, np.cumsum([array.size for array in arrays])[:-1])
    return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


def move(array: Array, to: Namespace | Array) -> Array:
    """`array` on the device that holds the array `to`, or on the current one of the namespace `to`.

    It is copied only if it lives elsewhere.
    """
    xp = to if isinstance(to, ModuleType) else namespace(to)
    if xp is np:
        return to_host(array)
    with device_of(to):
        if on_gpu(array):
            return array if array.device.id == xp.cuda.Device().id else _from_other_gpu(array)
        dtype = array.dtype.newbyteorder("=")
        if array.nbytes <= UPLOAD_BYTES:
            return xp.asarray(array.astype(dtype, copy=False))
        target = xp.empty(array.shape, dtype)
        _upload(array, target)
        return target


def _upload(values: HostArray, target: Array) -> None:
    """`cupy.asarray` would stage all of `values` in a pinned buffer of up to twice their size."""
    step = UPLOAD_BYTES // (values.nbytes // len(values))
    for first in range(0, len(values), step or 1):
        if step:
            piece = slice(first, first + step)
            target[piece].set(np.ascontiguousarray(values[piece], target.dtype))
        else:
            _upload(values[first], target[first])


def _from_other_gpu(array: Array) -> Array:
    """Two GPUs' streams do not wait for each other, so the host waits before and after the copy."""
    xp = namespace(array)
    with device_of(array):
        packed = xp.ascontiguousarray(array).reshape(array.shape)
        xp.cuda.get_current_stream().synchronize()
    copy = xp.asarray(packed)
    xp.cuda.get_current_stream().synchronize()
    return copy


def is_tensor(data: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def as_array(data: Any) -> Array:
    """`data` as a NumPy or CuPy array on the device where it lives, without a copy if it can be."""
    if on_gpu(data):
        return data
    if not is_tensor(data):
        return np.asarray(data)
    tensor = data.detach().resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()  # NumPy has no bfloat16
    if tensor.is_cuda:
        cupy = cuda.require_cupy()
        with cupy.cuda.Device(tensor.device.index):
            return cupy.from_dlpack(tensor)
    if tensor.device.type != "cpu":
        raise TypeError(
            f"Tensors on '{tensor.device.type}' are not supported. Pass tensor.cpu() instead."
        )
    return np.from_dlpack(tensor)


def like(array: Array, model: Any) -> Any:
    """`array` in the library and on the device of `model`, the caller's own input."""
    if is_tensor(model):
        array = array if model.is_cuda else to_host(array)
        with device_of(array):
            return sys.modules["torch"].from_dlpack(array).to(model.device)
    return move(array, model)


def device_of(array: Array) -> contextlib.AbstractContextManager[Any]:
    """A context in which the GPU that holds `array`, if any, is the current one."""
    if on_gpu(array):
        cuda.require_own_process()
        return namespace(array).cuda.Device(array.device.id)
    return contextlib.nullcontext()


def check_device(device: str | None) -> None:
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"Unknown device {device!r}. Choose 'cpu' or 'cuda'.")


@contextlib.contextmanager
def working_on(array: Array, device: str | None) -> Iterator[Namespace]:
    """Yield the namespace to compute in: that of `device`, or by default of `array`."""
    check_device(device)
    with device_of(array):
        if device is None:
            yield namespace(array)
        else:
            yield np if device == "cpu" else cuda.require_cupy()


def device_key(array: Array) -> int | None:
    """The number of the GPU that holds `array`, or None on the host."""
    return int(array.device.id) if on_gpu(array) else None


def read_only(array: HostArray) -> HostArray:
    """A flat view that cannot be written to, so that one compiled kernel serves every input."""
    flat = array.reshape(-1)
    flat.setflags(write=False)
    return flat
