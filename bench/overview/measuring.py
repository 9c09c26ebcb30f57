"""A call's time and peak memory, and the least time that this hardware allows."""

import ctypes
import re
import time
from pathlib import Path

import numpy as np

from bench.harness import Context
from gpunoise.backend import simd
from gpunoise.backend.arrays import on_gpu, to_host
from gpunoise.backend.threads import map_chunks, thread_count
from gpunoise.ops.tile_product import tile_product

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
        seconds = Context(np, None).seconds(call, max(0.1, min(3 * seconds, 0.8)), False, 0.02)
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


@simd.kernel
def _multiply_add(square, repeats):
    for _ in range(repeats):
        rows = tile_product(square, 0, 64, 1, square, 512, 64, 16)
        simd.store(
            square,
            2048,
            rows[0] + rows[1] + rows[2] + rows[3] + rows[4] + rows[5] + rows[6] + rows[7],
        )


class Floor:
    """From the speed of a large copy, and of float32 multiply-adds in cache on every thread."""

    def __init__(self):
        context, repeats = Context(np, None), 100_000
        self.bytes_per_second = context.copy_bandwidth()
        squares = [simd.aligned_zeros(4096, np.float32) for _ in range(thread_count())]
        seconds = context.seconds(
            lambda: map_chunks(np, lambda own: _multiply_add(own, repeats), squares), 0.3
        )
        self.multiply_adds_per_second = len(squares) * repeats * 8 * 64 * 16 / seconds

    def seconds(self, job, data):
        return max(
            job.passes * data.nbytes / self.bytes_per_second,
            job.multiply_adds * data.size / self.multiply_adds_per_second,
        )
