"""Holds a call for pytest-benchmark to time, on the CPU or a GPU, and watches its memory.

The baseline's process uses this module too, so it must not import gpunoise.
"""

import ctypes
import re
import time
from pathlib import Path

import numpy as np

STATUS = Path("/proc/self/status")
_L2_FLUSH_BYTES = 256 << 20


def status_bytes(field, status):
    """A size from the text of Linux's `STATUS` file."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])


def timer_for(xp):
    """A timer that is read in pairs, before and after a call. On a GPU it uses CUDA events."""
    if xp is np:
        return time.perf_counter
    starts = []

    def cuda_events():
        event = xp.cuda.Event()
        event.record()
        if not starts:
            starts.append(event)
            return 0.0
        event.synchronize()  # waits for all that the call has queued
        return xp.cuda.get_elapsed_time(starts.pop(), event) / 1e3

    return cuda_events


class Runner:
    def __init__(self, xp):
        self.xp, self.timer = xp, timer_for(xp)

    def load(self, call, arrays):
        self._call, self._arrays, self._result = call, arrays, None

    def clear(self):
        self.load(None, ())

    def prepare(self):
        """What comes before each round, outside its time."""
        self._result = None
        if self.xp is not np:
            self.xp.zeros(_L2_FLUSH_BYTES, np.uint8)

    def run(self):
        self._result = self._call(*self._arrays)

    def seconds(self):
        """Of one more run."""
        self.prepare()
        started = self.timer()
        self.run()
        return self.timer() - started

    def result(self):
        return self._result

    def reset_peak(self):
        """It needs Linux with glibc."""
        self.prepare()
        ctypes.CDLL(None).malloc_trim(0)  # freed pages would hide what the call takes
        Path("/proc/self/clear_refs").write_text("5")
        self._resident = status_bytes("VmRSS", STATUS.read_text())

    def growth(self):
        """The most bytes by which the process has grown since `reset_peak`."""
        return status_bytes("VmHWM", STATUS.read_text()) - self._resident
