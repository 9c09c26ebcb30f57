"""Runs the quality suites, prints each as a Markdown table, and can save all as JSON."""

import argparse
import dataclasses
import importlib
import json
from pathlib import Path

from bench import markdown
from bench.context import HARM_SEEDS, OPTIONS, Context

SUITES = (
    "auto_quality",
    "classical_quality",
    "paper_experiment",
    "large_scenes",
    "tucker_quality",
    "estimator_accuracy",
    "real",
    "harm",
    "classification",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
    for flag, meaning in OPTIONS.items():
        parser.add_argument(flag, **meaning)
    parser.add_argument("--json", type=Path, help="where to save the figures")
    parser.add_argument(
        "--first-seed", type=int, default=HARM_SEEDS.start, help="of the suite harm's draws"
    )
    parser.add_argument(
        "--draws", type=int, default=len(HARM_SEEDS), help="how many the suite harm makes"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(unknown)}. For speed, run: pytest bench/speed")
    if options.first_seed < 0 or options.draws < 1:
        parser.error("--first-seed must be at least 0, and --draws at least 1")

    seeds = range(options.first_seed, options.first_seed + options.draws)
    context = dataclasses.replace(Context.of(options), harm_seeds=seeds)
    figures = {"device": context.hardware, "tables": {}}
    print(f"Device: {context.hardware}")
    for suite in options.suites or SUITES:
        for table in importlib.import_module(f"bench.{suite}").TABLES:
            rows = figures["tables"][table.__name__] = []
            for row in table(context):
                if not rows:
                    print(markdown.heading(table.__doc__, row))
                print(markdown.line(row.values()), flush=True)
                rows.append(row)
                # Saved after every row, so that a run that is cut short keeps its figures.
                if options.json:
                    options.json.write_text(json.dumps(figures, indent=1), encoding="utf-8")


main()
