"""CSV and its relatives, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import polars as pl

from foldin import limits
from foldin.files.formulas import unescape_formulas
from foldin.files.options import Options
from foldin.files.read.header import LINES_SEARCHED, FieldCounter, find_header
from foldin.files.read.table import CHUNK_CHARACTERS, Cells, Chunk, Table, open_text

TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
PADDING = " \t\n\0\xa0\u2007\u202f\u200b\u3000\ufeff\x1a"
MOST_REGULAR_COLUMNS = 200  # The pattern for a wider row would be slow to compile.
Faults = list[tuple[int, str]]

csv.field_size_limit(max(csv.field_size_limit(), 10 * limits.TEXT_LENGTH))


class _BackslashEscapes(Exception):
    """A row shows that the file has a backslash before each quote within a cell, as MySQL writes."""


def _literal(line: str, separator: str, width: int) -> list[str] | None:
    """The cells of a line whose quotes are text, as in `"Heat" (1995)`. None if one is left open."""
    cells = [cell.strip() for cell in line.split(separator)]
    # Many programs write tab-separated files with no quoting at all.
    unquoted = separator == "\t" and len(cells) == width
    if not unquoted and any(cell.startswith('"') and cell.count('"') == 1 for cell in cells):
        return None
    return [cell[1:-1] if cell[:1] == '"' == cell[1:][-1:] else cell for cell in cells]


def _swallowed_rows(row: list[str], separator: str, width: int) -> bool:
    """Whether a quoted cell is really whole rows, between a stray quote and a later one such as in 12"."""
    for at, cell in enumerate(row):
        if "\n" in cell and separator in cell:
            first, *middle, last = (line.count(separator) for line in cell.split("\n"))
            widths = {at + first + 1, *(count + 1 for count in middle), last + len(row) - at}
            # In prose, a space follows each comma.
            if widths == {width} and (separator == "\t" or re.search(rf"{re.escape(separator)}\S", cell)):
                return True
    return False


def _with_doubled_quotes(line: str) -> str:
    return re.sub(r'\\(["\\\n])', lambda escape: '""' if escape[1] == '"' else escape[1], line)


def _quoted_rows(
    block: list[str], rest: TextIO, separator: str, width: int, backslashes: bool
) -> Iterator[tuple[int, list[str] | None]]:
    """Yield each row's position in `block` and its cells, which are None if the row is broken.

    If the last row has a quoted line break, its further lines are read from `rest` and added to `block`.
    """

    def lines(start: int) -> Iterator[str]:
        yield from map(block.__getitem__, range(start, len(block)))
        for line in iter(rest.readline, ""):
            block.append(line)
            yield line

    at = 0
    while at < len(block):
        first = at
        text = map(_with_doubled_quotes, lines(first)) if backslashes else lines(first)
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                end = first + reader.line_num
                if end > at + 1 and _swallowed_rows(row, separator, width):
                    raise csv.Error
                yield at, row
                if (at := end) >= len(block):
                    break
        except csv.Error:
            if not backslashes and any('\\"' in line for line in block[at : first + reader.line_num]):
                raise _BackslashEscapes from None
            # Reading goes on from the next line, so that a stray quote swallows no other row.
            yield at, _literal(block[at], separator, width)
            at += 1


class Delimited(Table):
    typed = False
    separator: str

    def __init__(self, path: Path, encoding: str, options: Options, count_fields: FieldCounter) -> None:
        super().__init__(path)
        self._encoding, self._backslashes = encoding, False
        with open_text(path, encoding) as (text, _):
            self._header = find_header(list(islice(text, LINES_SEARCHED)), options, count_fields)
        self.names, self.separator = self._header.names, self._header.separator

    def chunks(self, wanted: Collection[str] | None = None, size: int | None = None) -> Iterator[Chunk]:
        start = self._header.lines + 1
        with open_text(self.path, self._encoding) as (text, file):
            for _ in range(self._header.lines):
                text.readline()
            block = text.readlines(size or CHUNK_CHARACTERS)
            while block:
                try:
                    rows, faults = self._split(block, text, start)
                except _BackslashEscapes:
                    self._backslashes = True
                    continue
                start += len(block)
                block = text.readlines(size or CHUNK_CHARACTERS)
                rows = self._data_rows(rows, faults, last=not block)
                cells: dict[str, Cells] = {
                    name: unescape_formulas(rows[str(at)]).replace("", None)
                    for at, name in enumerate(self.names)
                    if wanted is None or name in wanted
                }
                yield Chunk(rows["line"], cells, faults, file.tell())

    def _split(self, block: list[str], rest: TextIO, start: int) -> tuple[pl.DataFrame, Faults]:
        """Split lines into columns that are named by position.

        Each row also gets its `line`, its `width` in cells, and the `excess` text after the last column.
        """
        lines, count, faults = pl.Series(block), len(self.names), []
        has_quotes = len(self.separator) == 1 and lines.str.contains('"', literal=True).any()
        if has_quotes and self._is_regular(lines):
            columns = self._regular_cells(block).get_columns()
            widths, excess = pl.repeat(count, len(block), eager=True), pl.repeat("", len(block), eager=True)
            numbers = pl.int_range(len(block), eager=True)
        elif has_quotes:
            flat, starts, lengths = [], [], []
            for at, row in _quoted_rows(block, rest, self.separator, count, self._backslashes):
                if row is None:
                    faults.append((start + at, "has a quote that is not closed"))
                    continue
                starts.append(at)
                lengths.append(len(row))
                flat += row if len(row) == count else (row + [""] * count)[:count]
                flat.append("".join(row[count:]) if len(row) > count else "")
            cells = pl.Series(flat, dtype=pl.String)
            *columns, excess = (cells.gather_every(count + 1, at) for at in range(count + 1))
            numbers, widths = pl.Series(starts, dtype=pl.Int64), pl.Series(lengths, dtype=pl.UInt32)
        else:  # Without quotes, each row is one line, and Polars splits them all at once.
            widths = lines.str.count_matches(self.separator, literal=True) + 1
            *columns, excess = lines.str.splitn(self.separator, count + 1).struct.unnest().fill_null("")
            numbers = pl.int_range(len(block), eager=True)
        named = {str(at): column.str.strip_chars(PADDING) for at, column in enumerate(columns)}
        excess = excess.str.strip_chars(PADDING + self.separator)
        return pl.DataFrame({**named, "line": numbers + start, "width": widths, "excess": excess}), faults

    def _is_regular(self, lines: pl.Series) -> bool:
        """Whether each line is one whole row whose quotes follow RFC 4180, so that Polars can read it."""
        count, separator = len(self.names), self.separator
        if self._backslashes or separator not in ",;|\t" or not 1 < count <= MOST_REGULAR_COLUMNS:
            return False
        cell = rf'''(?:"(?:[^"]|"")*"|[^"{separator}]*)'''
        is_row = lines.str.contains(rf"^{cell}(?:[{separator}]{cell}){{{count - 1}}}\n?$")
        return (is_row & (lines.str.len_bytes() < csv.field_size_limit())).all()

    def _regular_cells(self, block: list[str]) -> pl.DataFrame:
        names = [str(at) for at in range(len(self.names))]
        # The header keeps Polars from taking the first cell's bytes for a sign of compression.
        text = "".join([self.separator.join(names), "\n", *block]).encode()
        return pl.read_csv(text, separator=self.separator, infer_schema=False).fill_null("")

    def _data_rows(self, rows: pl.DataFrame, faults: Faults, last: bool) -> pl.DataFrame:
        """Drop empty rows and repeated headers. Rows of the wrong width are added to `faults`."""
        cells = [pl.col(str(at)) for at in range(len(self.names))]
        width, has_excess = self._header.width, pl.col("excess") != ""
        is_header = pl.all_horizontal(
            cell == name for cell, name in zip(cells[:width], self.names, strict=False)
        )
        rows = rows.filter(pl.any_horizontal(has_excess, *(cell != "" for cell in cells)) & ~is_header)
        misfit = has_excess | (pl.col("width") < width)
        for line, found in rows.filter(misfit).select("line", "width").iter_rows():
            hint = f"; quote any cell that holds {self.separator!r}" if found > width else ""
            faults.append((line, f"has {found} cell{'s' * (found > 1)} where the table has {width}{hint}"))
        rows = rows.filter(~misfit)
        if last and len(rows):
            first, *others = [cell for cell in rows.row(-1)[: len(cells)] if cell]
            if TOTAL.fullmatch(first) and not any(re.search(r"[^\W\d]{2}", cell) for cell in others):
                faults.append((rows["line"][-1], "is a row of totals"))
                return rows[:-1]
        return rows
