"""Runs the quality suites, prints each as a Markdown table, and can save all as JSON."""

import argparse
import importlib
import json
from pathlib import Path

from bench import markdown
from bench.context import OPTIONS, Context

SUITES = (
    "auto_quality",
    "classical_quality",
    "paper_experiment",
    "large_scenes",
    "tucker_quality",
    "estimator_accuracy",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
    for flag, meaning in OPTIONS.items():
        parser.add_argument(flag, **meaning)
    parser.add_argument("--json", type=Path, help="where to save the figures")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(unknown)}. For speed, run: pytest bench/speed")

    context = Context.of(options)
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
