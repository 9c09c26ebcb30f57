"""The least time that the hardware allows, from a large copy and a large matrix product."""

from functools import cached_property

import numpy as np

from bench.speed.runner import Runner


class Floor:
    def __init__(self, xp, sized):
        self._xp, self._sized = xp, sized

    def _best(self, call, *arrays):
        runner = Runner(self._xp)
        runner.load(call, arrays)
        return min(runner.seconds() for _ in range(8))

    @cached_property
    def _seconds_per_byte(self):
        source = self._xp.ones(self._sized(1 << 14, 1 << 13), np.float32)  # larger than any cache
        return self._best(self._xp.copyto, source.copy(), source) / (2 * source.nbytes)

    @cached_property
    def _seconds_per_multiply_add(self):
        side = 2048 if self._xp is np else 8192
        square = self._xp.ones(self._sized(side, side), np.float32)
        return self._best(self._xp.matmul, square, square) / len(square) ** 3

    def seconds(self, data, passes, multiply_adds):
        """To read or write `data` so many times, or to do so many multiply-adds for each value."""
        moving = passes * data.nbytes * self._seconds_per_byte
        computing = multiply_adds and multiply_adds * data.size * self._seconds_per_multiply_add
        return max(moving, computing)
