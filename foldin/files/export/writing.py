"""Writing tables to a file that appears whole or not at all."""

import gzip
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Literal, cast

import polars as pl
import polars.selectors as cs

from foldin.errors import InvalidInput
from foldin.files.formulas import escape_formulas
from foldin.files.json_text import enclosed, json_values, members
from foldin.files.read.formats import format_suffix

Format = Literal["csv", "tsv", "jsonl", "parquet"]
FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
TIME = "%Y-%m-%dT%H:%M:%S%.fZ"
ROWS_PER_GROUP = 100_000


def format_of(path: Path) -> Format:
    if found := FORMATS.get(format_suffix(path)):
        return found
    raise InvalidInput(
        f"{path}: end the name in .csv, .tsv, .jsonl or .parquet, and perhaps .gz, or pass --format"
    )


@contextmanager
def atomic_file(path: Path) -> Iterator[tuple[IO[bytes], Path]]:
    """Yield a stream and a scratch folder. What is written replaces `path` only if the block ends well."""
    if path.is_dir() or not path.parent.is_dir():
        raise InvalidInput(f"{path} is a folder" if path.is_dir() else f"there is no folder {path.parent}")
    is_stream = str(path) == "-" or (path.exists() and not path.is_file())
    target = path.resolve()
    with TemporaryDirectory(prefix=".foldin-export-", dir=None if is_stream else target.parent) as scratch:
        draft = path if is_stream else Path(scratch, "draft")
        with ExitStack() as stack:
            file = sys.stdout.buffer if str(path) == "-" else stack.enter_context(draft.open("wb"))
            if not is_stream:
                stack.callback(os.fsync, file)
            stack.callback(file.flush)
            if path.suffix.lower() == ".gz":
                file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0)))
            yield file, Path(scratch)
        if not is_stream:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)


def _cells(frame: pl.DataFrame) -> pl.DataFrame:
    lists = cs.list() | cs.array()
    members = lists.cast(pl.List(pl.String)).list.join(",")
    return frame.with_columns(escape_formulas(cs.string().as_expr()), ("[" + members + "]").name.keep())


def _json_lines(frame: pl.DataFrame) -> bytes:
    """Null values are left out."""
    frame = frame.with_columns(cs.datetime().dt.strftime(TIME))
    if not any(frame.null_count().row(0)):
        return frame.write_ndjson().encode()
    texts = pl.DataFrame({cells.name: json_values(cells) for cells in frame if cells.count()})
    values = {name: pl.col(name) for name in texts.columns}
    # An import would take order lines with no `type` key for purchases.
    if "type" in frame.columns and (of_orders := values.keys() & {"quantity", "order_id"}):
        no_type = pl.when(pl.any_horizontal(pl.col(of_orders).is_not_null())).then(pl.lit("null"))
        values["type"] = values["type"].fill_null(no_type) if "type" in values else no_type
    lines: str = texts.select(enclosed("{", members(values), "}\n").str.join()).item()
    return lines.encode()


def write_frames(frames: Iterable[pl.DataFrame], file: IO[bytes], format: Format, scratch: Path) -> int:
    """Return how many rows were written. The first frame gives the columns, so there must be one."""
    rows, parts = 0, []
    for number, frame in enumerate(frames):
        rows += len(frame)
        if format == "parquet":
            parts.append(scratch / f"{number}.arrow")
            frame.write_ipc(parts[-1], compression="lz4")
        elif format == "jsonl":
            file.write(_json_lines(frame))
        else:
            separator = "\t" if format == "tsv" else ","
            text = _cells(frame).write_csv(
                include_header=not number, separator=separator, datetime_format=TIME
            )
            file.write(text.encode())
    if parts:
        pl.scan_ipc(parts, glob=False, hive_partitioning=False).sink_parquet(
            file, row_group_size=ROWS_PER_GROUP
        )
    return rows
