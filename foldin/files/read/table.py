"""A file as a table that is read a chunk at a time, whatever its format."""

import gzip
import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

import polars as pl

from foldin.errors import InvalidInput

CHUNK_CHARACTERS = 4 * 2**20
GZIP = b"\x1f\x8b"
# Text cells are Series of strings, null where blank. Parquet's have their types, and JSON's are lists.
Cells = pl.Series | list[Any]


@dataclass
class Chunk:
    lines: pl.Series  # where each row starts
    cells: dict[str, Cells]
    unreadable: list[tuple[int, str]]  # further rows, each a line and a cause
    bytes_read: int


class Table(ABC):
    typed = True  # whether values carry their types, and so are taken exactly as they are
    separator: str | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: list[str] = []  # in JSON Lines, those seen so far

    @abstractmethod
    def chunks(self, wanted: Collection[str] | None = None) -> Iterator[Chunk]:
        """From the start, each time. Columns that are not wanted may be left out."""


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
