"""A table held in memory, for exports whose rows refer to each other in any order."""

from collections.abc import Collection, Iterator, Sequence

import orjson
import polars as pl

from foldin.files.columns import FIELDS, field_name, fitting
from foldin.files.infer.availability import availability
from foldin.files.read.table import Cells, Chunk, Table, as_text

LINE = "\0line"  # No file has a column of this name.
ROWS_PER_CHUNK = 20_000
# The columns that a layout of products adds. A file's own `available` or `group` comes before them.
PRODUCT_FIELDS = {
    **FIELDS["items"],
    "id": ["itemid"],
    "group": ["itemgroupid", "group", "itemgroup"],
    "available": ["available", "forsale"],
    "features": ["namedoptions", "features"],
}


class WholeTable(Table):
    """A layout changes `rows`, in which every cell is text."""

    typed = False

    def __init__(self, table: Table) -> None:
        super().__init__(table.path)
        self.separator, self.notes = table.separator, table.notes
        self._unreadable: list[tuple[int, str]] = []
        self.dropped = 0  # rows that a layout left out
        self.merges: list[tuple[str, str]] = []
        frames = []
        for chunk in table.chunks():
            self._unreadable += chunk.unreadable
            cells = {name: as_text(column).str.normalize("NFC") for name, column in chunk.cells.items()}
            frames.append(pl.DataFrame(cells | {LINE: chunk.lines}))
        empty = pl.DataFrame(schema=dict.fromkeys(table.names, pl.String) | {LINE: pl.Int64})
        self.rows = pl.concat([empty, *frames], how="diagonal_relaxed")
        self.names = list(table.names)

    def find(self, *patterns: str) -> list[str]:
        return fitting(self.names, *patterns)

    def column(self, *patterns: str) -> pl.Expr:
        """The first column that fits, or nulls."""
        return next(map(pl.col, self.find(*patterns)), pl.lit(None, pl.String))

    def put(self, name: str, values: pl.Expr | pl.Series) -> None:
        self.rows = self.rows.with_columns(values.cast(pl.String).alias(name))
        self.add_names([name])

    def fill_blanks(self, names: Sequence[str], group: pl.Expr) -> None:
        """Fill each blank cell with the first value in its group. Rows in no group stay as they are."""
        first = pl.when(group.is_not_null()).then(pl.col(names).drop_nulls().first().over(group))
        self.rows = self.rows.with_columns(
            pl.col(values.name).fill_null(values) for values in self.rows.select(first)
        )

    def allows_sale(self, pattern: str) -> pl.Expr:
        """Whether none of the columns that fit has a word such as `draft` or `out of stock`."""
        allowed = pl.lit(True)
        for name in self.find(pattern):
            words = [word for word in self.rows[name].drop_nulls().unique() if availability(word) is False]
            allowed &= ~pl.col(name).is_in(pl.Series(words, dtype=pl.String).implode()).fill_null(False)
        return allowed

    def put_options(self, options: Sequence[dict[str, object]]) -> None:
        """Add features whose names are in the cells, such as a size, as one JSON object for each row."""

        def own_name(name: str) -> str:
            name = field_name(name)
            return f"{name} option" if name in self.names else name

        objects = [{own_name(name): value for name, value in row.items()} for row in options]
        texts = [orjson.dumps(row).decode() if row else None for row in objects]
        self.put("named options", pl.Series(texts, dtype=pl.String))

    def chunks(self, wanted: Collection[str] | None = None, size: int | None = None) -> Iterator[Chunk]:
        file_size, total = self.path.stat().st_size, max(len(self.rows), 1)
        for start in range(0, total, ROWS_PER_CHUNK):
            rows = self.rows.slice(start, ROWS_PER_CHUNK)
            cells: dict[str, Cells] = {name: rows[name] for name in self.names}
            bytes_read = file_size * (start + len(rows)) // total
            if start:
                yield Chunk(rows[LINE], cells, [], bytes_read)
            else:
                yield Chunk(rows[LINE], cells, self._unreadable, bytes_read, None, self.dropped, self.merges)
