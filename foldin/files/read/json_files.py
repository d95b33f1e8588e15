"""JSON objects, either one to a line or in one array."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson
import orjson
import polars as pl

from foldin.errors import InvalidInput
from foldin.files.read.table import CHUNK_CHARACTERS, Cells, Chunk, Table, open_text

CHARACTERS_PER_OBJECT = 1_000  # a guess, which only sets the size of an array's chunks
# Values with their line numbers, and how many bytes of the file have been read.
Block = tuple[list[tuple[int, Any]], int]


class JsonTable(Table):
    is_json = True
    has_header = False

    def __init__(self, path: Path, encoding: str) -> None:
        super().__init__(path)
        self._encoding = encoding
        self.head()  # The first names show which layout the file has.

    @abstractmethod
    def _blocks(self, size: int) -> Iterator[Block]: ...

    def chunks(self, wanted: Collection[str] | None = None, size: int | None = None) -> Iterator[Chunk]:
        for values, bytes_read in self._blocks(size or CHUNK_CHARACTERS):
            objects = [value for _, value in values if type(value) is dict]
            lines = pl.Series([line for line, value in values if type(value) is dict], dtype=pl.Int64)
            unreadable = [(line, _cause(value)) for line, value in values if type(value) is not dict]
            self.add_names(dict.fromkeys(chain.from_iterable(objects)))
            cells: dict[str, Cells] = {name: [row.get(name) for row in objects] for name in self.names}
            yield Chunk(lines, cells, unreadable, bytes_read, objects)


def _cause(value: object) -> str:
    if isinstance(value, orjson.JSONDecodeError):
        return f"is not a JSON object: {value.msg} at character {value.pos + 1}"
    return "is not a JSON object"


class JsonLines(JsonTable):
    def _blocks(self, size: int) -> Iterator[Block]:
        start = 1
        with open_text(self.path, self._encoding) as (text, file):
            while block := text.readlines(size):
                values: list[tuple[int, Any]] = []
                for number, line in enumerate(block, start):
                    try:
                        values.append((number, orjson.loads(line)))
                    except orjson.JSONDecodeError as error:
                        if not line.isspace():
                            values.append((number, error))
                start += len(block)
                yield values, file.tell()


class JsonArray(JsonTable):
    """The array is the whole file, or is under `key`, as in `{"products": [...]}`."""

    def __init__(self, path: Path, encoding: str, key: str | None) -> None:
        self._prefix = f"{key}.item" if key else "item"
        super().__init__(path, encoding)

    def _blocks(self, size: int) -> Iterator[Block]:
        with open_text(self.path, self._encoding) as (text, file):
            utf8 = SimpleNamespace(read=lambda count: text.read(count).encode())  # ijson reads bytes.
            values = enumerate(ijson.items(utf8, self._prefix, use_float=True), 1)
            try:
                while block := list(islice(values, 1 + size // CHARACTERS_PER_OBJECT)):
                    yield block, file.tell()
            except ijson.JSONError as error:
                raise InvalidInput(f"the JSON array cannot be read: {str(error).splitlines()[0]}") from None
