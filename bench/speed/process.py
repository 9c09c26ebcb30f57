"""Timing Python code or a command in a new process, from its start to its exit."""

import os
import subprocess
import sys
from pathlib import Path

import gpunoise as gn
from bench.speed.runner import STATUS, status_bytes

COMMAND = "import runpy; runpy.run_module('gpunoise', run_name='__main__')"
"""The code of `python -m gpunoise`."""

# The process reports its own peak, since the one that its parent is told starts at the parent's.
_REPORT = f"""
import atexit, sys
atexit.register(lambda: print(open({str(STATUS)!r}).read(), file=sys.stderr))
"""


def in_new_process(race, code, arguments, folder, **variables):
    """A call that runs `code` in `folder`, notes its peak memory, and returns what it prints."""
    checkout = str(Path(gn.__file__).parent.parent)
    environment = os.environ | {"PYTHONPATH": checkout} | variables
    command = [sys.executable, "-c", _REPORT * STATUS.exists() + code, *arguments]

    def call():
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        if STATUS.exists():
            race.note(**{"Peak, MB": status_bytes("VmHWM", done.stderr) / 1e6})
        return done.stdout

    return call
