"""`cupy.RawModule`, built with g++ and held to CUDA's launch rules."""

import ctypes
import functools
import hashlib
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from tests.emulator.arrays import Array, count_launch

HEADER = Path(__file__).with_name("cuda_on_cpu.h")
BUILD_FOLDER = Path(__file__).resolve().parents[2] / "build" / "emulator"
# Out-of-range indices into local and shared arrays, and signed overflow, end the process.
FLAGS = ["-O1", "-shared", "-fPIC", "-fsanitize=undefined", "-fno-sanitize-recover=all"]
GUARD_BYTES = 4096

reversed_order = False
"""Whether threads and blocks run last to first."""
_one_launch_at_a_time = threading.Lock()


@functools.cache
def _library(code, name, options):
    text = f"{HEADER.read_text()}\n{code}\nEXPORT_KERNEL({name})\n"
    key = hashlib.sha256(repr((text, options, FLAGS)).encode()).hexdigest()[:20]
    path = BUILD_FOLDER / f"{key}.so"
    if not path.exists():
        BUILD_FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILD_FOLDER) as folder:
            built = Path(folder) / path.name
            command = ["g++", *options, *FLAGS, "-fno-gnu-unique", "-x", "c++", "-", "-o", built]
            subprocess.run(command, input=text.encode(), check=True)
            built.replace(path)
    library = ctypes.CDLL(str(path))
    library.signature.restype = ctypes.c_char_p
    return library


class _Guarded:
    """A copy of an array between poisoned margins, which read as NaN and must stay unwritten."""

    def __init__(self, array):
        assert array.flags.c_contiguous, "A kernel takes a bare pointer, so it needs C order."
        self.array = array
        self.buffer = np.full(array.nbytes + 2 * GUARD_BYTES, 0xFF, np.uint8)
        self.inside = self.buffer[GUARD_BYTES:-GUARD_BYTES]
        self.inside[:] = array.reshape(-1).view(np.uint8)
        self.before = self.inside.copy()

    def finish(self):
        margins = np.concatenate([self.buffer[:GUARD_BYTES], self.buffer[-GUARD_BYTES:]])
        assert (margins == 0xFF).all(), "The kernel wrote outside an array."
        if not np.array_equal(self.inside, self.before):
            self.array.reshape(-1).view(np.uint8)[:] = self.inside


class RawKernel:
    def __init__(self, code, name, options, shared_bytes):
        self.shared_bytes = shared_bytes
        self.library = _library(code, name, options)
        self.synchronises = bool(re.search(r"__sync|__shfl|__ballot", code))
        self.max_dynamic_shared_size_bytes = 48 * 1024

    def __call__(self, grid, block, args, *, shared_mem=0):
        (blocks,), (threads,) = grid, block
        assert 1 <= blocks < 2**31, f"A grid of {blocks} blocks is invalid."
        assert 1 <= threads <= 1024, f"A block of {threads} threads is invalid."
        limit = self.max_dynamic_shared_size_bytes
        assert shared_mem <= limit <= self.shared_bytes, "Too much shared memory."
        count_launch([value for value in args if isinstance(value, Array)])
        values, guarded = [], []
        for code, value in zip(self.library.signature().decode().split(), args, strict=True):
            if not code.startswith("*"):
                assert isinstance(value, np.generic), f"{value!r} has no C type."
                assert value.dtype == code, f"Passed {value.dtype} for {code}."
                values.append(np.array(value))
            else:
                assert isinstance(value, Array), "Passed host memory to a kernel."
                assert value.dtype == code[1:], f"Passed {value.dtype} for {code}."
                guarded.append(_Guarded(value._values))
                values.append(np.array(guarded[-1].inside.ctypes.data, np.uintp))
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        with _one_launch_at_a_time:
            outcome = self.library.launch(
                pointers, blocks, threads, shared_mem, reversed_order, self.synchronises
            )
        assert outcome == 0, ("", "Threads wait at different barriers.", "Shared overrun.")[outcome]
        for array in guarded:
            array.finish()


class RawModule:
    def __init__(self, shared_bytes, *, code, options, name_expressions):
        self.shared_bytes = shared_bytes
        self.code, self.options, self.names = code, options, name_expressions

    def get_function(self, name):
        assert name in self.names
        return RawKernel(self.code, name, self.options, self.shared_bytes)
