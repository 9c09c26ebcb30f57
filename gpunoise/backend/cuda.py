"""Finding a GPU, and compiling and launching the kernels in kernels/."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.errors import DeviceError

COMPILE_OPTIONS = ("--std=c++17",)
DEFAULT_SHARED_BYTES = 48 * 1024
WARP, _BLOCK = 32, 256

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries kernels/ inside the package; a checkout has it beside the package.
KERNEL_FOLDER = (_PACKAGE if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent) / "kernels"
_C_TYPES = {"float32": "float", "float64": "double"}


_FORKED = (
    "this process was forked from one that had started CUDA, which cannot survive a fork. Start "
    "workers with multiprocessing.get_context('spawn')"
)
_started_in: int | None = None
"""The process that first found a GPU."""


def why_unavailable() -> str | None:
    """The reason that no GPU can be used, with its remedy, or None if one can."""
    global _started_in
    if _started_in not in (None, os.getpid()):
        return _FORKED
    try:
        cupy = importlib.import_module("cupy")
    except ImportError:
        return (
            "CuPy cannot be imported. Install cupy-cuda12x or cupy-cuda13x to match your driver "
            "(the cuda12 and cuda13 extras of gpunoise do so)"
        )
    try:
        # CuPy imports without a driver, so only the runtime can tell.
        if cupy.cuda.runtime.getDeviceCount() > 0:
            _started_in = os.getpid()
            return None
        found = "no device"
    except RuntimeError as error:
        found = str(error)
    if "cudaErrorInitializationError" in found:  # the parent started CUDA without gpunoise
        return f"CUDA cannot start ({found}). Most often {_FORKED}"
    return (
        f"CuPy finds no usable GPU ({found}). Install an NVIDIA driver for CuPy's CUDA version "
        "and check it with nvidia-smi"
    )


def require_cupy() -> Any:
    """The cupy module, if it has a GPU to work on."""
    reason = why_unavailable()
    if reason is not None:
        raise DeviceError(f"Cannot compute on CUDA: {reason}, or choose the device 'cpu'.")
    return importlib.import_module("cupy")


def require_own_process() -> None:
    """Refuse to touch a GPU's array in a forked process. It is quick once a GPU has been found."""
    if _started_in != os.getpid():
        require_cupy()


@contextlib.contextmanager
def own_stream(cupy: Any) -> Iterator[None]:
    """Queue this thread's work apart from that of others, and wait for it at the end."""
    with _stream(cupy, cupy.cuda.Device().id, threading.get_ident()) as stream:
        yield
        stream.synchronize()


@functools.cache
def _stream(cupy: Any, device: int, thread: int) -> Any:
    # CuPy's pool reuses a block only on the stream that it was taken on.
    return cupy.cuda.Stream(non_blocking=True)


def device_name() -> str:
    """The current GPU's product name."""
    cupy = require_cupy()
    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())


def device_attribute(cupy: Any, name: str) -> int:
    """An attribute of the current GPU, such as "MultiProcessorCount"."""
    return int(_attributes(cupy, cupy.cuda.Device().id)[name])


def shared_bytes_limit(cupy: Any) -> int:
    """The most shared memory that a block can have on the current GPU: 64 KB on Turing."""
    return device_attribute(cupy, "MaxSharedMemoryPerBlockOptin")


@functools.cache
def _attributes(cupy: Any, device: int) -> dict[str, int]:
    return dict(cupy.cuda.Device(device).attributes)


def instance_name(template: str, dtype: np.dtype[Any], *constants: int | bool) -> str:
    """The C++ name of a kernel for one element type and its compile-time constants."""
    arguments = [_C_TYPES[dtype.name], *(str(constant).lower() for constant in constants)]
    return f"{template}<{', '.join(arguments)}>"


def kernel_source(file: str) -> str:
    """The text of kernels/`file`, marked so that compiler messages name it."""
    return f'#line 1 "{file}"\n' + (KERNEL_FOLDER / file).read_text(encoding="utf-8")


@functools.cache
def _kernel(cupy: Any, device: int, file: str, name: str) -> Any:
    module = cupy.RawModule(
        code=kernel_source(file), options=COMPILE_OPTIONS, name_expressions=[name]
    )
    return module.get_function(name)


def launch(
    cupy: Any,
    file: str,
    name: str,
    *,
    blocks: int,
    threads: int,
    arguments: Sequence[Any],
    shared_bytes: int = 0,
) -> None:
    """Run a kernel on the current device and stream. Every launch goes through here.

    CuPy passes arguments as raw bytes, so scalars must be NumPy scalars of the parameter's
    type and arrays must be contiguous.
    """
    kernel = _kernel(cupy, cupy.cuda.Device().id, file, name)
    if shared_bytes > DEFAULT_SHARED_BYTES:
        if shared_bytes > (limit := shared_bytes_limit(cupy)):
            raise DeviceError(
                f"{name} needs {shared_bytes:,} bytes of shared memory, and this GPU has "
                f"{limit:,}. Choose the device 'cpu'."
            )
        # Always the device's limit, so that concurrent callers cannot lower it for each other.
        kernel.max_dynamic_shared_size_bytes = limit
    kernel((blocks,), (threads,), tuple(arguments), shared_mem=shared_bytes)


def launch_threads(cupy: Any, file: str, name: str, count: int, *arguments: Any) -> None:
    """`launch` at least `count` threads in blocks of 256. Python's integers go as long long."""
    scalars = {int: np.int64, bool: np.bool_}
    typed = [scalars[type(each)](each) if type(each) in scalars else each for each in arguments]
    if count:
        launch(cupy, file, name, blocks=-(-count // _BLOCK), threads=_BLOCK, arguments=typed)
