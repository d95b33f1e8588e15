"""Files whose values carry their types: JSON Lines and Parquet."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import orjson
import polars as pl
import polars.selectors as cs

from foldin import limits
from foldin.errors import InvalidInput
from foldin.files.read.table import CHUNK_CHARACTERS, Cells, Chunk, Table, open_text

PARQUET_CELLS = 500_000  # to a chunk


class JsonLines(Table):
    def __init__(self, path: Path, encoding: str) -> None:
        super().__init__(path)
        self._encoding = encoding

    def chunks(self, wanted: Collection[str] | None = None) -> Iterator[Chunk]:
        start = 1
        with open_text(self.path, self._encoding) as (text, file):
            while block := text.readlines(CHUNK_CHARACTERS):
                records, lines, unreadable = _objects(block, start)
                start += len(block)
                names = dict.fromkeys(chain.from_iterable(records))
                self.names = list(dict.fromkeys([*self.names, *names]))
                if len(self.names) > 4 * limits.FIELDS_PER_RECORD:
                    raise InvalidInput(
                        f"the records have over {4 * limits.FIELDS_PER_RECORD:,} different keys"
                    )
                cells: dict[str, Cells] = {
                    name: [record.get(name) for record in records] for name in self.names
                }
                yield Chunk(pl.Series(lines, dtype=pl.Int64), cells, unreadable, file.tell())


def _objects(block: list[str], start: int) -> tuple[list[dict[str, Any]], list[int], list[tuple[int, str]]]:
    records, lines, unreadable = [], [], []
    for number, line in enumerate(block, start):
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError as error:
            value = error
        if type(value) is dict:
            records.append(value)
            lines.append(number)
        elif number == 1 and line.lstrip().startswith("["):
            raise InvalidInput("this is one JSON array; write one record a line, as `jq -c '.[]'` does")
        elif not line.isspace():
            cause = f": {value.msg} at character {value.pos + 1}" if isinstance(value, Exception) else ""  # type: ignore[attr-defined]
            unreadable.append((number, f"is not a JSON object{cause}"))
    return records, lines, unreadable


@contextmanager
def _parquet_errors() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InvalidInput(f"the Parquet file cannot be read: {error}") from None


class Parquet(Table):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        with _parquet_errors():
            self.names = self._scan.collect_schema().names()
            self._rows: int = self._scan.select(pl.len()).collect().item()

    def chunks(self, wanted: Collection[str] | None = None) -> Iterator[Chunk]:
        names = [name for name in self.names if wanted is None or name in wanted]
        # By position, since Polars reads a name such as `^a$` or `*` as a pattern.
        scan = self._scan.select(pl.nth([self.names.index(name) for name in names]))
        step, size = PARQUET_CELLS // max(len(names), 5), self.path.stat().st_size
        for start in range(0, self._rows, step):
            with _parquet_errors():
                frame = scan.slice(start, step).cast({cs.categorical() | cs.enum(): pl.String}).collect()
            stop = start + len(frame)
            lines = pl.int_range(start + 1, stop + 1, eager=True)
            yield Chunk(lines, dict(frame.to_dict()), [], size * stop // self._rows)
