"""A call's time and peak memory, and the least time that this hardware allows."""

import ctypes
import re
import time
from pathlib import Path

import numpy as np

from bench.harness import Context
from gpunoise.backend.arrays import on_gpu, to_host

_SLOW = 1.0
"""Seconds. A longer call is made once, and has its warm-up on a smaller input behind it."""


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def on_cpu(call):
    """Seconds, and the bytes by which the process grows at its peak. It needs Linux with glibc."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, started = _resident("VmRSS"), time.perf_counter()
    call()
    seconds, grown = time.perf_counter() - started, _resident("VmHWM") - before
    if seconds < _SLOW:
        seconds = Context(np, None).seconds(call, 0.1, warm_up=False, rest=0.02)
    return seconds, grown


def moved(nested, move):
    """`nested` with `move` applied to each array in it."""
    if isinstance(nested, dict):
        return {name: moved(value, move) for name, value in nested.items()}
    if isinstance(nested, list | tuple):
        return [moved(value, move) for value in nested]
    return move(nested) if isinstance(nested, np.ndarray) or on_gpu(nested) else nested


def on_cuda(context, job):
    """Seconds with the arguments on the GPU, and with their trip there and the result's back."""
    there = moved(job.arguments, context.xp.asarray)

    def round_trip():
        moved(job.call(*moved(job.arguments, context.xp.asarray)), to_host)

    return context.seconds(lambda: job.call(*there), 0.1), context.seconds(round_trip, 0.1, False)


class Floor:
    """From the speed of a large copy, and of a large float32 matrix product."""

    def __init__(self):
        context, square = Context(np, None), np.ones((2048, 2048), np.float32)
        self.bytes_per_second = context.copy_bandwidth()
        self.multiply_adds_per_second = 2048**3 / context.seconds(lambda: square @ square, 0.5)

    def seconds(self, job, data):
        return max(
            job.passes * data.nbytes / self.bytes_per_second,
            job.multiply_adds * data.size / self.multiply_adds_per_second,
        )
