"""Turning functions into CPU kernels, which are cached on disk wherever that is possible."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core import codegen, config, event

HAS_WIDE_REGISTERS = "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features())
"""Whether kernels are compiled for AVX-512, whose 32 registers hold a whole vector each."""

notice: Callable[[], None] | None = None
"""Called before each kernel is compiled, but not when it comes from the cache."""


class _Watcher(event.Listener):
    def on_start(self, started: Any) -> None:
        if notice is not None:
            notice()

    def on_end(self, ended: Any) -> None:
        """Nothing is left to tell."""


event.register("numba:compile", _Watcher())


def kernel(function: Callable[..., Any]) -> Any:
    """Decorator for a CPU kernel that Python calls."""
    # Kernels allocate nothing, so they go without the runtime and its atomic reference counts.
    compiled = numba.njit(function, nogil=True, error_model="numpy", _nrt=False)
    with contextlib.suppress(RuntimeError):  # no folder is writable, so each process compiles
        compiled.enable_caching()
    return compiled


inlined = numba.njit(forceinline=True, error_model="numpy", _nrt=False)
"""Decorator for a kernel's helper."""
