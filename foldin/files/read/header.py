"""Where a text file's table starts, what separates its cells, and what its columns are called."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from foldin.errors import InvalidInput
from foldin.files.columns import name_key
from foldin.files.options import Options

SEPARATORS = ("\t", "::", ",", ";", "|")  # the earlier wins a tie
LINES_SEARCHED = 100
LINES_OF_A_HEADER = 8
LONGEST_LINE = 100_000
# Counts the fields that a row would name as the header. The count is 0 if a required field is missing.
FieldCounter = Callable[[Sequence[str]], int]


class Header(NamedTuple):
    separator: str
    names: list[str]  # a column with no name has its number
    width: int  # how many cells a row must have
    lines: int  # how many come before the data


def _row(lines: Sequence[str], at: int, separator: str) -> tuple[list[str], int]:
    """Return the cells of the row that starts at line `at`, and the next line. A name may span lines."""
    if len(separator) > 1:
        return [cell.strip() for cell in lines[at].split(separator)], at + 1
    starts = (line[:LONGEST_LINE] for line in lines[at : at + LINES_OF_A_HEADER])
    reader = csv.reader(starts, delimiter=separator, skipinitialspace=True)
    return [" ".join(cell.split()) for cell in next(reader)], at + reader.line_num


def _usual_width(rows: Sequence[list[str]]) -> tuple[float, int]:
    """Return the share of rows that have the commonest width, and that width.

    A width of one has the share 0, because any wrong separator gives that width.
    """
    widths = [len(row) for row in rows if any(row)] or [1]
    width = max(set(widths), key=lambda width: (widths.count(width), width))
    return (widths.count(width) / len(widths) if width > 1 else 0), width


def _names(cells: Sequence[str]) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(cells, 1):
        names.append(f"{cell} ({number})" if cell in names else cell or str(number))
    return names


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _header_row(rows: Sequence[list[str]], count_fields: FieldCounter) -> int | None:
    """The first row that names the required fields, and has only titles and notes above it."""
    found, fullest, width = [], 0, _usual_width(rows)[1]
    for at, row in enumerate(rows):
        # Otherwise a row of data with a cell such as ID could pass for the header.
        stands_out = _filled(row) > fullest
        all_words = _filled(row) > 1 and not any(cell[:1].isdigit() for cell in row)
        if (stands_out or all_words) and count_fields(row) >= (1 if stands_out else _filled(row)):
            found.append(at)
        fullest = max(fullest, _filled(row)) if any(row) else 0
    return max(found, key=lambda at: min(len(rows[at]), width), default=None)


def find_header(lines: Sequence[str], options: Options, count_fields: FieldCounter) -> Header:
    if not any(line.strip() for line in lines):
        raise InvalidInput("the file is empty")
    if "\0" in lines[0][:4]:
        raise InvalidInput("this is not plain text; if it is UTF-16, pass --encoding utf-16-le")
    hint = re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.IGNORECASE)  # a line that Excel writes and obeys
    lines = ["", *lines[1:]] if hint else lines
    separators = [options.separator] if options.separator else [hint[1]] if hint else SEPARATORS
    tables = {
        separator: [_row(lines, at, separator)[0] for at in range(len(lines))] for separator in separators
    }
    steadiest = max(tables, key=lambda separator: _usual_width(tables[separator])[0])
    rows = tables[steadiest]
    width = _usual_width(rows)[1]

    if options.columns or (options.map and all(map(str.isdecimal, options.map.values()))):
        given = [name.strip() for name in ",".join(options.columns).split(",")]
        if len(given) > width:
            raise InvalidInput(
                f"--columns names {len(given)} columns, but the rows have {width}; see --separator"
            )
        has_header = list(map(name_key, rows[0][: len(given)])) == list(map(name_key, given)) and any(given)
        return Header(
            steadiest, _names(given + [""] * (width - len(given))), width, int(has_header or bool(hint))
        )

    starts = {separator: _header_row(rows, count_fields) for separator, rows in tables.items()}
    found = [(separator, at) for separator, at in starts.items() if at is not None]
    if found:
        separator, at = max(found, key=lambda start: (len(tables[start[0]][start[1]]), start[0] == ","))
    else:  # The likeliest header is returned, so that the error can say what it lacks.
        separator, at = (
            steadiest,
            next((at for at, row in enumerate(rows) if len(row) >= width and any(row)), 0),
        )
    cells = tables[separator][at]
    width = max((number for number, cell in enumerate(cells, 1) if cell), default=1)
    return Header(separator, _names(cells), width, _row(lines, at, separator)[1])
