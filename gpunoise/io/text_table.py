"""The block of numbers in a text or CSV file, as people and spreadsheets save it."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray

_DELIMITERS = ",", ";", "\t", "|", " "
_COMMENTS = "#", "%", "//"
_GAP = re.compile(r"|-+|[+-]?nan|#?n/?a|null|none", re.IGNORECASE)
_MOST_BYTES = 64 << 20


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{grouping}'\s]\d{{3}})+|\d+"
    number = rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?0?\d\d?)?"
    return re.compile(rf"({number}) ?(%|[nuµμ]m)?", re.IGNORECASE | re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
"""By the decimal mark."""


class Table(NamedTuple):
    values: HostArray
    """(rows, columns), with NaN in empty cells."""
    row_names: list[str]
    column_names: list[str]
    """Each is empty where the file has none."""
    preamble: str
    """All the text above the numbers."""


class _Row(NamedTuple):
    line: int
    cells: list[str]
    numbers: dict[int, float]
    """By column, for the cells that are numbers."""

    @classmethod
    def of(cls, line: int, cells: list[str], decimal: str) -> "_Row":
        numbers = {}
        for column, cell in enumerate(cells):
            if found := _NUMBERS[decimal].fullmatch(cell):
                digits = re.sub(rf"[^\deE+{decimal}-]", "", found[1]).replace(decimal, ".")
                numbers[column] = float(digits) / (100 if found[2] == "%" else 1)
        return cls(line, cells, numbers)

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def words_in(self, columns: tuple[int, ...]) -> list[int]:
        """Those of `columns` that hold neither a number nor a gap."""
        return [
            at for at in columns if at not in self.numbers and not _GAP.fullmatch(self.cell(at))
        ]


def read_table(path: Path) -> Table:
    """Titles, comments, notes below the table and columns of text are passed over."""
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path} is too large for a table of a few spectra. Check the name.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = text.translate({0x2212: "-", 0xA0: " ", 0x202F: " "}).split("\n")
    rows = _rows(lines, path)
    patterns = Counter(tuple(row.numbers) for row in rows[::-1])
    columns = max(patterns, key=lambda pattern: len(pattern) * patterns[pattern], default=())
    if not columns or "\0" in text:
        raise ValueError(
            f"{path} holds no table of numbers. Give UTF-8 text, CSV or an ENVI spectral library."
        )
    first, body = _body(rows, columns, path)
    held = tuple(sorted({column for row in body for column in row.numbers}))
    labels = {column for row in body for column in row.words_in(held)}
    columns = tuple(column for column in held if column not in labels)
    header = rows[first - 1] if first else _Row(0, [], {})
    # A title is one cell, and a header has a name for each column, or for all but the first.
    is_header = sum(map(bool, header.cells)) >= max(len(columns) - 1, min(len(columns), 2))
    return Table(
        np.array([[row.numbers.get(column, np.nan) for column in columns] for row in body]),
        [" ".join(row.cells[: columns[0]]).strip() for row in body],
        [header.cell(column) * is_header for column in columns],
        "\n".join(lines[: body[0].line - 1]),
    )


def _rows(lines: list[str], path: Path) -> list[_Row]:
    """Under the delimiter and the decimal mark that make the most digits part of a number."""
    kept = {n: line for n, line in enumerate(lines, 1) if not line.lstrip().startswith(_COMMENTS)}
    readings, text = {}, "".join(kept.values())
    for delimiter in (mark for mark in _DELIMITERS if mark in text or mark == " "):
        split = {number: _cells(line, delimiter) for number, line in kept.items()}
        for decimal in _NUMBERS:
            readings[delimiter, decimal] = [
                _Row.of(number, cells, decimal) for number, cells in split.items() if any(cells)
            ]
    scores = {
        dialect: sum(sum(map(str.isdigit, row.cells[at])) for row in rows for at in row.numbers)
        for dialect, rows in readings.items()
    }
    best, *rivals = (dialect for dialect in scores if scores[dialect] == max(scores.values()))
    rows = readings[best]
    # A comma between digits may part two cells, be a decimal mark, or group thousands.
    for rival in rivals if not _has_header(rows) or best[0] != "," else ():
        for own, other in zip(rows, readings[rival], strict=False):
            cell = next((cell for cell in other.cells if "," in cell), None)
            if cell and other.numbers and own.numbers != other.numbers and not _rises(rows, best):
                raise ValueError(
                    f"Line {own.line} of {path} has {cell!r}, whose comma may or may not be a "
                    "decimal mark. Save it with a header, decimal points and no other separators."
                )
    return rows


def _has_header(rows: list[_Row]) -> bool:
    return any(len(row.cells) > 1 and not row.numbers for row in rows[:1])


def _rises(rows: list[_Row], dialect: tuple[str, str]) -> bool:
    """Whether commas part a rising first column, as of wavelengths, from the rest."""
    firsts = [row.numbers[0] for row in rows if 0 in row.numbers]
    return dialect[0] == "," and bool((np.diff(firsts) > 0).all())


def _cells(line: str, delimiter: str) -> list[str]:
    line = " ".join(line.split()) if delimiter == " " else line
    try:
        (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " ")
    except csv.Error:  # a line that this delimiter does not cut may be too long for one cell
        return [line]
    return [cell.strip() for cell in cells]


def _body(rows: list[_Row], columns: tuple[int, ...], path: Path) -> tuple[int, list[_Row]]:
    """The rows that have numbers in these `columns`, and the index of the first."""
    fitting = [
        at
        for at, row in enumerate(rows)
        if row.numbers.keys() & columns
        and not row.words_in(columns)
        and len(row.cells) > columns[-1]
    ]
    for at, row in enumerate(rows):
        words, filled = row.words_in(columns), sorted(row.numbers.keys() & columns)
        # Beside the body, a header or a total has its words first, and no digits in them.
        slipped = not words or len(row.numbers) >= len(columns) > 2
        slipped |= any(re.search(r"\d", row.cell(word)) for word in words)
        is_data = 2 * len(filled) > len(columns) and (slipped or words[-1] > filled[0])
        if not (is_data or fitting[0] < at < fitting[-1]):
            continue
        if words:
            raise ValueError(
                f"Line {row.line} of {path} has {row.cell(words[0])!r} in place of a number. Mend "
                "or remove the line, and put a name with spaces in quotes."
            )
        if filled and len(row.cells) <= columns[-1]:
            raise ValueError(
                f"Line {row.line} of {path} has {len(row.cells)} cells, and others have "
                f"{columns[-1] + 1}. Write NaN for a value that is missing."
            )
    return fitting[0], rows[fitting[0] : fitting[-1] + 1]
