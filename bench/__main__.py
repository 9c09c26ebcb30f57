"""Runs the benchmark suites, prints each as a Markdown table, and can save all as JSON."""

import argparse
import importlib
import json
import platform
from pathlib import Path

import numpy as np

from bench.harness import Context
from gpunoise.backend import cuda
from gpunoise.backend.threads import thread_count

SUITES = (
    "overview",
    "auto_quality",
    "auto_speed",
    "classical_quality",
    "classical_speed",
    "paper_experiment",
    "large_scenes",
    "file_speed",
    "primitives",
    "tucker_speed",
    "tucker_quality",
    "wavelet_speed",
    "estimator_speed",
    "estimator_accuracy",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--data", type=Path, help="the folder of scenes; see docs/benchmarks.md")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--json", type=Path, help="where to save the figures")
    parser.add_argument("--only", default="", help="overview: a pattern of functions, such as dwt")
    parser.add_argument("--inputs", default="", help="overview: a pattern of inputs, such as small")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(unknown)}")

    on_gpu = options.device == "cuda"
    context = Context(
        cuda.require_cupy() if on_gpu else np, options.data, options.only, options.inputs
    )
    device = cuda.device_name() if on_gpu else f"{platform.machine()}, {thread_count()} threads"
    figures = {"device": device, "tables": {}}
    print(f"Device: {device}")
    for suite in options.suites or SUITES:
        for table in importlib.import_module(f"bench.{suite}").TABLES:
            rows = figures["tables"][table.__name__] = []
            for row in table(context):
                if not rows:
                    print(f"\n{table.__doc__}\n\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
                print(f"| {' | '.join(map(cell, row.values()))} |", flush=True)
                rows.append(row)
                # Saved after every row, so that a run that is cut short keeps its figures.
                if options.json:
                    options.json.write_text(json.dumps(figures, indent=1), encoding="utf-8")


def cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.{2 if abs(value) >= 0.1 else 3}f}"


main()
