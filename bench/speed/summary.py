"""The tables that end a run: our times, their ratios to the peers', and the goals."""

import re
from collections import defaultdict
from typing import NamedTuple

from bench import markdown
from bench.speed.goals import GOALS

_RATIO = ", times"


class Entry(NamedTuple):
    """One entrant's result."""

    job: str
    caption: str
    group: str
    case: dict
    """The parameters that the group's entrants share."""
    name: str
    variant: str
    is_peer: bool
    seconds: float
    figures: dict


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _row(ours, group):
    """Our figures, then those of each peer and variant, with its time over ours."""
    row = {"Case": ours.group.removeprefix(ours.job).strip() or "-", "Ours": ours.name}
    row |= {"ms": 1e3 * ours.seconds} | ours.figures
    for other in group:
        if other.is_peer or (other.variant and other.name == ours.name):
            name, figures = other.variant or other.name, dict(other.figures)
            seconds = other.seconds / figures.pop("share", 1)
            row |= {f"{name}, ms": 1e3 * seconds, name + _RATIO: seconds / ours.seconds}
            row |= {f"{name}, {figure}": value for figure, value in figures.items()}
    return row


def _overview(results):
    """A row for each function and peer, if it ran on the usual input and on others."""
    ratios = [(entry, row, key) for entry, row in results for key in row if key.endswith(_RATIO)]

    def function_and_peer(item):
        entry, _, ratio = item
        settings = (str(value) for key, value in entry.case.items() if key != "input_name")
        return " ".join(dict.fromkeys([entry.job, *settings, entry.name])).removesuffix(
            " ours"
        ), ratio

    for (function, ratio), runs in _grouped(ratios, function_and_peer).items():
        rows = {entry.case.get("input_name"): row for entry, row, _ in runs}
        if "usual" in rows and len(rows) > 1:
            usual, worst = rows["usual"], min(rows, key=lambda name: rows[name][ratio])
            yield {
                "Function": function,
                **{key: usual.get(key, "-") for key in ("ms", "Memory", "Floor, ms")},
                "Peer": ratio.removesuffix(_RATIO),
                "Times faster": usual[ratio],
                "Least": rows[worst][ratio],
                "On": worst,
            }


def _goals(results, device):
    rows = {f"{entry.group} {entry.name}": row for entry, row in results}
    for goal in (goal for goal in GOALS if goal.device in (None, device)):
        found = [
            (row[goal.figure], name)
            for name, row in rows.items()
            if goal.figure in row and re.fullmatch(goal.entrants, name)
        ]
        if found:
            worst, where = (max if goal.at_most else min)(found)
            met = sum(x <= goal.limit if goal.at_most else x >= goal.limit for x, _ in found)
            aim = f"{goal.figure} {'≤' if goal.at_most else '≥'} {goal.limit}"
            yield {"Goal": aim, "Met": f"{met} of {len(found)}", "Worst": worst, "On": where}


def _table(caption, rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    if rows:
        yield markdown.heading(caption, columns)
    for row in rows:
        yield markdown.line(row.get(column, "-") for column in columns)


def lines(entries, device):
    groups = _grouped(entries, lambda entry: entry.group)
    ours = [entry for entry in entries if not (entry.is_peer or entry.variant)]
    results = [(entry, _row(entry, groups[entry.group])) for entry in ours]
    for job, found in _grouped(results, lambda result: result[0].job).items():
        yield from _table(f"{job}: {found[0][0].caption}", [row for _, row in found])
    yield from _table("Overview: the usual input, and the worst.", list(_overview(results)))
    yield from _table("Goals.", list(_goals(results, device)))
