"""Markdown tables, as docs/benchmarks.md holds them."""


def cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.{2 if abs(value) >= 0.1 else 3}f}"


def line(values):
    return f"| {' | '.join(map(cell, values))} |"


def heading(caption, columns):
    return f"\n{caption}\n\n{line(columns)}\n{'|---' * len(columns)}|"
