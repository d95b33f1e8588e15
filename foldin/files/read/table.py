"""A file as a table that is read a chunk at a time, whatever its format."""

import gzip
import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

import polars as pl

from foldin import limits
from foldin.errors import InvalidInput

CHUNK_CHARACTERS = 4 * 2**20
HEAD_CHARACTERS = 2**16
MOST_COLUMNS = 4 * limits.FIELDS_PER_RECORD
GZIP = b"\x1f\x8b"
# Text cells are Series of strings, null where blank. Parquet's have their types, and JSON's are lists.
Cells = pl.Series | list[Any]


@dataclass
class Chunk:
    lines: pl.Series  # where each row starts
    cells: dict[str, Cells]
    unreadable: list[tuple[int, str]]  # further rows, each a line and a cause
    bytes_read: int
    objects: list[dict[str, Any]] | None = None  # the rows as parsed, if they are JSON objects
    dropped: int = 0  # further rows that were left out because they are not about an item
    merges: list[tuple[str, str]] = field(default_factory=list)  # visitors who turned out to be users


class Table(ABC):
    typed = True  # whether values carry their types, and so are taken exactly as they are
    is_json = False  # whether a row may leave out a column, which is not the same as a blank cell
    has_header = True  # whether all names are known before the rows are read
    separator: str | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: list[str] = []  # with no header, those seen so far
        self.notes: list[str] = []

    @abstractmethod
    def chunks(self, wanted: Collection[str] | None = None, size: int | None = None) -> Iterator[Chunk]:
        """Read from the start, about `size` characters at a time. Unwanted columns may be left out."""

    def head(self) -> dict[str, Cells]:
        """Return the cells of the first few rows."""
        return next((chunk.cells for chunk in self.chunks(size=HEAD_CHARACTERS)), {})

    def add_names(self, names: Collection[str]) -> None:
        self.names = list(dict.fromkeys([*self.names, *names]))
        if len(self.names) > MOST_COLUMNS:
            raise InvalidInput(f"the records have over {MOST_COLUMNS:,} different keys")


class DerivedTable(Table):
    """Another table, with each chunk passed through `transform`."""

    def __init__(self, table: Table, transform: Callable[[Chunk], Chunk], *, typed: bool) -> None:
        super().__init__(table.path)
        self._table, self._transform = table, transform
        self.typed, self.is_json, self.has_header = typed, table.is_json, False
        self.separator, self.notes = table.separator, table.notes

    def chunks(self, wanted: Collection[str] | None = None, size: int | None = None) -> Iterator[Chunk]:
        for chunk in map(self._transform, self._table.chunks(size=size)):
            self.add_names(chunk.cells)
            yield chunk


def as_list(cells: Cells) -> list[Any]:
    return cells.to_list() if isinstance(cells, pl.Series) else cells


def as_text(cells: Cells) -> pl.Series:
    """Return the cells as strings, with null for blank ones."""
    if not isinstance(cells, pl.Series) or cells.dtype.is_nested():
        cells = pl.Series([None if cell is None else str(cell) for cell in as_list(cells)], dtype=pl.String)
    return cells.cast(pl.String).replace("", None)


def gather(cells: Cells, rows: Sequence[int]) -> Cells:
    return (
        cells.gather(pl.Series(rows, dtype=pl.Int64))
        if isinstance(cells, pl.Series)
        else [cells[row] for row in rows]
    )


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """The content, unzipped if need be, and the file beneath it."""
    with path.open("rb") as file:
        try:
            zipped = file.peek(2).startswith(GZIP)
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if zipped else file, file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InvalidInput(f"the gzip file is cut short or damaged: {error}") from None


@contextmanager
def open_text(
    path: Path, encoding: str, errors: Literal["strict", "replace"] = "strict"
) -> Iterator[tuple[io.TextIOWrapper, BinaryIO]]:
    """The text, with any line ends as newlines, and the file beneath it."""
    with open_bytes(path) as (content, file), io.TextIOWrapper(content, encoding, errors) as text:
        try:
            yield text, file
        except UnicodeError:
            if errors != "strict":
                raise InvalidInput(f"the text is not {encoding}; name its encoding with --encoding") from None
            with open_text(path, encoding, "replace") as (lenient, _):
                line = next((number for number, line in enumerate(lenient, 1) if "\ufffd" in line), 1)
            raise InvalidInput(
                f"line {line} is not {encoding.removesuffix('-sig')} text; name the encoding, such as "
                "--encoding cp1252 (Windows), --encoding latin-1 or --encoding utf-16 (Excel's Unicode Text)"
            ) from None
