"""Finding the table in the first lines of a text file: separator, decimal mark, header and title.

General sniffers guess, and may skip a row of data as a comment or a title. Knowing that the table
is of numbers allows a stricter rule: a line is skipped only if it cannot be a row, and doubt is an
error.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_SEPARATORS = "\t;|, "  # on a tie the earlier wins, so "1,5;2,5" is two decimals
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_NUMERALS = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_MISSING = re.compile(r"[-+]?(nan|inf|infinity)|n/?a|null|none|[-?.]+|#n/a|#[a-z/0]+[!?]|#+", re.I)
HEADER_HINT = "Say which line has the column names with scan(..., header=N), or header=0 for none."


class Layout(NamedTuple):
    separator: str
    decimal: str
    width: int  # cells in a line
    skip: int  # lines before the first row
    cells: list[int]  # the cell of each column: row labels and empty margins are not columns
    margins: list[int]  # cells without a name that must stay empty
    names: list[str] | None


class _Line(NamedTuple):
    start: int  # the lines of the file before it
    end: int
    cells: list[str]


def detect(text: Sequence[str], header: int | None, wanted: Sequence[str], label: str) -> Layout:
    """`header` is the line of the names if the user gave it; `wanted` are names known to exist."""
    skipped = max(0, (header or 0) - 1)
    options = {separator: _split(text, separator, skipped) for separator in _SEPARATORS}
    separator = max(options, key=lambda separator: _merit(options[separator], separator, wanted))
    lines = options[separator]
    if not lines:
        raise ValueError(f"{label} is empty{f' from line {header} on' if header else ''}.")
    width = len(lines[0].cells) if header is not None else _usual_width(lines)
    if header is None:
        title, body = _find_header(lines, width, wanted, label)
    else:
        title, body = (lines[0], lines[1:]) if header else (None, lines)
    if title is None and header is None and separator == ",":
        _refuse_split_decimals(lines, body, label)
    names = (
        None
        if title is None
        else [title.cells[0].removeprefix("#").strip() or title.cells[0], *title.cells[1:]]
    )
    margins = [
        j
        for j in range(width)
        if not (names and names[j]) and not any(any(line.cells[j : j + 1]) for line in body)
    ]
    # An unnamed first column holds row labels, as pandas and R write them.
    cells = [j for j in range(width) if j not in margins and (j or not names or names[0])]
    names = None if names is None else [names[j] for j in cells]
    if names == [str(j) for j in range(len(cells))]:
        names = None
    skip = title.end if title else body[0].start
    return Layout(
        separator, _decimal_mark(body, separator, label), width, skip, cells, margins, names
    )


def _split(text: Sequence[str], separator: str, skipped: int) -> list[_Line]:
    """The lines that are not empty."""
    reader, lines, start = csv.reader(text[skipped:], delimiter=separator), [], skipped
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if separator == " " and cells[:1] == ["#"]:  # as numpy.savetxt marks a header
                del cells[0]
            if any(cells):
                lines.append(_Line(start, skipped + reader.line_num, cells))
            start = skipped + reader.line_num
    except csv.Error:  # a quote that never closes; reading the rows will say where
        pass
    return lines


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_value(cell: str) -> bool:
    """Whether the cell is a number, looks like one ("<0.5", "5%"), or stands for a missing one."""
    return _is_number(cell) or _is_figure(cell) or _MISSING.fullmatch(cell) is not None


def _is_figure(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and not any(map(str.isalpha, cell))


def _usual_width(lines: list[_Line]) -> int:
    """Of the lines with a number, if there are any. On a tie, a line without one may decide."""
    votes: Counter[int] = Counter()
    for line in reversed(lines):
        votes[len(line.cells)] += 1000 if any(map(_is_number, line.cells)) else 1
    return max(votes, key=lambda width: (votes[width], width))


def _merit(lines: list[_Line], separator: str, wanted: Sequence[str]) -> tuple[int, ...]:
    """How well a separator turns the lines into a table of numbers."""
    width = _usual_width(lines) if lines else 0
    table = [line.cells for line in lines if len(line.cells) == width]
    numbers = [sum(_NUMERALS.fullmatch(cell) is not None for cell in cells) for cells in table]
    splits, solid = width > 1 and any(numbers), width > 1 and separator != " "
    named = bool(wanted) and any(set(wanted) <= set(cells) for cells in table)
    headed = splits and not any(map(_NUMERALS.match, table[0]))
    return named, splits, splits and solid, headed, sum(numbers), solid


def _find_header(
    lines: list[_Line], width: int, wanted: Sequence[str], label: str
) -> tuple[_Line | None, list[_Line]]:
    """The line of names, if there is one, and the lines from the first row on."""
    table = [line for line in lines if len(line.cells) == width]
    numeric = [j for j in range(width) if any(_is_number(line.cells[j]) for line in table[-50:])]

    def values(line: _Line) -> int:
        return sum(_is_value(line.cells[j]) for j in numeric) if len(line.cells) == width else 0

    def is_header(line: _Line) -> bool:
        if len(line.cells) != width:
            return False
        named = [line.cells[j] for j in numeric or range(width) if j or width == 1]
        # "Na" is sodium when other names stand beside it.
        return (
            all(named)
            and not any(_is_number(cell) or _is_figure(cell) for cell in line.cells)
            and (not numeric or values(line) < len(numeric))
        )

    rows = (
        i
        for i, line in enumerate(lines)
        if 2 * values(line) >= max(1, len(numeric)) and not is_header(line)
    )
    first = next(rows, len(lines))
    for i, line in enumerate(lines[: first + 1]):
        if wanted and len(line.cells) == width and set(wanted) <= set(line.cells):
            return line, lines[i + 1 :]
    headers = [i for i in range(first) if is_header(lines[i])]
    if headers:
        at = headers[-1] if numeric else headers[0]
        above = lines[at - 1]
        may_be_title = width <= 2 and " " in "".join(above.cells) and len(headers) == 2
        if at - 1 in headers and above.end == lines[at].start and not may_be_title:
            raise ValueError(
                f"{label}: lines {above.start + 1} and {lines[at].start + 1} both hold text, so "
                f"either may be the header. {HEADER_HINT}"
            )
        return lines[at], lines[at + 1 :]
    if first < len(lines) and _counts_columns(lines[first], lines[first + 1 :], label):
        return lines[first], lines[first + 1 :]
    titles = 0
    while titles < min(first, len(lines) - 1) and _is_title(lines[titles], width, numeric):
        titles += 1
    return None, lines[titles:]


def _is_title(line: _Line, width: int, numeric: list[int]) -> bool:
    """One cell of text, unless it stands in a column of text: that is a row with no numbers."""
    filled = [j for j, cell in enumerate(line.cells) if cell]
    in_place = len(line.cells) == width and filled[0] not in numeric
    return len(filled) == 1 and not in_place and not _is_value(line.cells[filled[0]])


def _counts_columns(line: _Line, rest: list[_Line], label: str) -> bool:
    """Whether the line is 0, 1, 2, ...: the header that pandas writes for unnamed columns."""
    cells = line.cells if line.cells[0] else line.cells[1:]
    if cells != [str(j) for j in range(len(cells))]:
        return False
    whole = all(cell.lstrip("-").isdecimal() for other in rest for cell in other.cells)
    if not line.cells[0] or (len(cells) > 1 and not whole):
        return True
    if len(cells) > 1 or not whole:
        raise ValueError(
            f"{label}, line {line.start + 1} counts up from 0, so it may be a row or the numbers "
            f"of the columns. {HEADER_HINT}"
        )
    return False


def _refuse_split_decimals(lines: list[_Line], body: list[_Line], label: str) -> None:
    """Without a header of the same width, "1,5" may be one number or two."""
    if all(
        len(line.cells) == 2 and re.fullmatch(r"-?\d+,\d+", ",".join(line.cells)) for line in body
    ) and (len(body) < len(lines) or any(re.match(r"0\d", line.cells[1]) for line in body)):
        raise ValueError(
            f"{label}, line {body[0].start + 1}: {','.join(body[0].cells)!r} may be two numbers or "
            "one with a decimal comma. Save the file with decimal points, or name both columns."
        )


def _decimal_mark(body: list[_Line], separator: str, label: str) -> str:
    numbers = [(line, cell) for line in body for cell in line.cells if _is_number(cell)]
    commas = [(line, cell) for line, cell in numbers if "," in cell]
    if len(commas) <= sum("." in cell for _, cell in numbers):
        return "."
    if separator != ";" and all(_GROUPED.fullmatch(cell) for _, cell in commas):
        line, cell = commas[0]
        raise ValueError(
            f"{label}, line {line.start + 1}: {cell!r} may have a decimal comma or a thousands "
            "separator. Save the file with decimal points and without thousands separators."
        )
    return ","
