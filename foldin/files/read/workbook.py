"""Excel workbooks. A sheet is written out as CSV, so that it is read exactly as a saved CSV file would be."""

import csv
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from foldin import limits
from foldin.errors import InvalidInput
from foldin.files.options import Options
from foldin.files.read.delimited import Delimited
from foldin.files.read.header import FieldCounter
from foldin.files.read.table import Chunk, as_text
from foldin.files.report import quoted

# XML cannot hold this character. It stands for line breaks in cells, so that each row stays on its own line.
LINE_BREAK = "\x1e"
EXACT_DIGITS = 15  # Excel rounds a number to this many.
LAST_ROW = 2**20


class Sheet(Delimited):
    def chunks(self, wanted: Collection[str] | None = None, size: int | None = None) -> Iterator[Chunk]:
        for chunk in super().chunks(wanted, size):
            for name, cells in chunk.cells.items():
                chunk.cells[name] = as_text(cells).str.replace_all(LINE_BREAK, "\n", literal=True)
            yield chunk


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).replace("\r\n", "\n").replace("\r", "\n").replace("\n", LINE_BREAK)
    if abs(value) >= 10**EXACT_DIGITS:
        return f"{value:.{EXACT_DIGITS - 1}E}"  # In this form, an id is recognised as rounded.
    if value != int(value):
        return f"{value:.{EXACT_DIGITS}g}"
    # A format such as 00000 shows the leading zeros of a code.
    return str(int(value)).zfill(0 if cell.number_format.strip("0") else len(cell.number_format))


def _write_csv(sheet: Any, scratch: Path) -> Path | None:
    """Return None for a sheet with nothing in it."""
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut rows off.
    width = cells_read = 0
    with NamedTemporaryFile("w", encoding="utf-8", newline="", dir=scratch, delete=False) as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, row in enumerate(sheet.iter_rows(), 1):
            texts = list(map(_cell_text, row))
            while texts and not texts[-1]:
                texts.pop()
            width = max(width, len(texts))
            writer.writerow(texts and texts + [""] * (width - len(texts)))
            # Blank cells and repeated strings take no room, so the unpacked size does not bound them.
            cells_read += len(row)
            if number > LAST_ROW or 16 * cells_read + file.tell() > limits.WORKBOOK_BYTES:
                raise InvalidInput(f"the sheet {quoted(sheet.title)} is too large; save it as CSV")
    return Path(file.name) if width else None


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl  # It takes a tenth of a second to import, which other formats should not pay.

    try:
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise InvalidInput(
                    "this is a zip archive and not an .xlsx workbook; unzip it, or save it as CSV"
                )
            # `zipfile` never unpacks more of a member than the size that is stated here.
            if (size := sum(member.file_size for member in archive.infolist())) > limits.WORKBOOK_BYTES:
                raise InvalidInput(
                    f"the workbook unpacks to {size:,} bytes, and the limit is {limits.WORKBOOK_BYTES:,}; "
                    "save it as CSV"
                )
        # With defusedxml installed, openpyxl refuses XML entities. Its warnings are about styles and charts.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book,
        ):
            yield book
    except InvalidInput:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        SyntaxError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise InvalidInput(f"the workbook cannot be read ({cause}); save it as CSV") from None


def open_sheet(path: Path, options: Options, count_fields: FieldCounter, scratch: Path) -> Sheet:
    """Open the sheet that `options` names, or else the first visible one that has the required columns."""
    with _workbook(path) as book:
        titles = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if options.sheet and options.sheet not in [sheet.title for sheet in book.worksheets]:
            raise InvalidInput(f"--sheet {quoted(options.sheet)} is none of {', '.join(map(quoted, titles))}")
        tables = {}
        for title in [options.sheet] if options.sheet else titles:
            if text := _write_csv(book[title], scratch):
                tables[title] = Sheet(text, "utf-8", replace(options, separator=","), count_fields)
                if count_fields(tables[title].names):
                    tables = {title: tables[title]}
                    break
    for title, table in tables.items():
        if len(titles) > 1 and not options.sheet:
            others = ", ".join(quoted(other) for other in titles if other != title)
            table.notes.append(f"only the sheet {quoted(title)} was read; --sheet reads one of {others}")
        return table
    raise InvalidInput("the file is empty")
