"""The tables of the public functions."""

import tempfile
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

from bench.overview import measuring
from bench.overview.inputs import KINDS, Input
from bench.overview.jobs import jobs

_OUT_OF_THE_RACE = 4
"""A peer that is this many times slower than another on the usual input is not run again."""
_rows = []


def functions(context):
    """On the CPU unless CuPy is named. Memory is the peak growth, in the input's bytes."""
    floor, dropped = measuring.Floor(), set()
    for name in context.chosen(KINDS):
        given, timed = Input(name), {}
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            for job in jobs(given, Path(folder)):
                if not context.is_chosen(job.name):
                    continue
                seconds, grown = measuring.on_cpu(partial(job.call, *job.arguments))
                rivals = {}
                for peer, call in job.peers.items():
                    if call is not None and (job.name, peer) not in dropped:
                        timed[call] = rivals[peer] = timed.get(call) or measuring.on_cpu(call)
                best = min(rivals, key=rivals.get, default=None)
                if name == "usual":
                    limit = _OUT_OF_THE_RACE * rivals[best][0] if best else 0
                    dropped |= {(job.name, peer) for peer in rivals if rivals[peer][0] > limit}
                row = {"Function": job.name, "Input": name, "ms": 1e3 * seconds}
                row |= {
                    "Memory": grown / given.noisy.nbytes,
                    "Floor, ms": 1e3 * floor.seconds(job, given.noisy),
                }
                row |= _peer_cells(job, best, rivals.get(best), seconds, given.noisy.nbytes)
                if context.on_gpu:
                    times = (
                        [1e3 * each for each in measuring.on_cuda(context, job)]
                        if job.on_gpu
                        else "--"
                    )
                    row |= dict(zip(("CuPy, ms", "With transfers, ms"), times, strict=True))
                _rows.append(row)
                yield row


def _peer_cells(job, best, measured, seconds, input_bytes):
    absent = ", ".join(peer for peer, call in job.peers.items() if call is None)
    cells = {
        "Fastest peer": best or "none",
        "Peer, ms": "-",
        "Peer's memory": "-",
        "Times faster": "-",
    }
    if best is not None:
        theirs = measured[0] / job.peer_share
        cells |= {"Peer, ms": 1e3 * theirs, "Times faster": theirs / seconds}
        cells["Peer's memory"] = measured[1] / input_bytes if job.peer_share == 1 else "-"
    return cells | {"Absent": absent or "-"}


def summary(context):
    """Each function on the usual input, and its times faster than the fastest peer on all."""
    by_function = defaultdict(list)
    for row in _rows:
        by_function[row["Function"]].append(row)
    for rows in by_function.values():
        usual = next((row for row in rows if row["Input"] == "usual"), rows[0])
        raced = [row for row in rows if row["Times faster"] != "-"]
        worst = min(raced, key=lambda row: row["Times faster"], default=None)
        kept = ("Function", "ms", "Memory", "Floor, ms", "Fastest peer", "Times faster")
        yield {name: usual[name] for name in kept} | {
            "Least": worst["Times faster"] if worst else "-",
            "On": worst["Input"] if worst else "-",
        }
