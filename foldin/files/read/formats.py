"""Opening a file as a table, by what it holds."""

import codecs
import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

from foldin.errors import InvalidInput
from foldin.files.options import Kind, Options
from foldin.files.read.delimited import Delimited
from foldin.files.read.table import Table, open_bytes
from foldin.files.read.typed import JsonLines, Parquet

JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unzip it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
}


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _copy(content: BinaryIO, scratch: Path) -> Path:
    with NamedTemporaryFile(dir=scratch, delete=False) as file:
        shutil.copyfileobj(content, file)
    return Path(file.name)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        codec = codecs.lookup(name).name
    except (LookupError, UnicodeError):
        raise InvalidInput(f"--encoding {name} is not known; try utf-8, cp1252, latin-1 or utf-16") from None
    return "utf-8-sig" if codec == "utf-8" else codec


def open_table(path: Path, kind: Kind, options: Options, scratch: Path) -> Table:
    encoding, suffix = _encoding(options.encoding), format_suffix(path)
    if not path.is_file():  # a pipe, which cannot be read twice
        with path.open("rb") as pipe:
            path = _copy(pipe, scratch)
    with open_bytes(path) as (content, file):
        start = content.read(64)
        if start.startswith(b"PAR1") or suffix == ".parquet":
            content.seek(0)
            return Parquet(path if content is file else _copy(content, scratch))
    if other := OTHER_FORMATS.get(start[:4]):
        raise InvalidInput(f"this is {other}")
    if suffix in JSON_SUFFIXES or start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b'{"'):
        return JsonLines(path, encoding)
    return Delimited(path, encoding, kind, options)
