"""Opening a file as a table, by what it holds."""

import codecs
import re
import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

from foldin.errors import InvalidInput
from foldin.files.options import Options
from foldin.files.read.delimited import Delimited
from foldin.files.read.header import FieldCounter
from foldin.files.read.json_files import JsonArray, JsonLines
from foldin.files.read.parquet import Parquet
from foldin.files.read.table import Table, open_bytes
from foldin.files.read.workbook import open_sheet
from foldin.files.read.xml_feed import XmlFeed

PARQUET, ZIP, OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
JSON_ARRAY = re.compile(r"\[\s*[{\]]")
ARRAY_IN_OBJECT = re.compile(
    r'\{\s*"(items|products|users|customers|interactions|events|orders|batch|data|records|results)"\s*:\s*\[\s*\{'
)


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


def open_table(path: Path, options: Options, count_fields: FieldCounter, scratch: Path) -> Table:
    encoding, suffix = _encoding(options.encoding), format_suffix(path)
    if not path.is_file():  # A pipe cannot be read twice.
        with path.open("rb") as pipe:
            path = _copy(pipe, scratch)
    with open_bytes(path) as (content, file):
        start = content.read(1_024)
        if start.startswith((PARQUET, ZIP)) or suffix == ".parquet":
            content.seek(0)
            path = path if content is file else _copy(content, scratch)
            return (
                open_sheet(path, options, count_fields, scratch) if start.startswith(ZIP) else Parquet(path)
            )
    if start.startswith(OLD_EXCEL):
        raise InvalidInput("this is an .xls or a locked Excel workbook; save it as .xlsx or CSV")
    if options.sheet:
        raise InvalidInput("--sheet is for .xlsx workbooks")
    text = start.decode(encoding, "ignore").lstrip()
    if suffix == ".xml" or text.startswith(("<?xml", "<rss", "<feed")):
        return XmlFeed(path)
    if JSON_ARRAY.match(text):
        return JsonArray(path, encoding, None)
    if suffix == ".json" and (array := ARRAY_IN_OBJECT.match(text)):
        return JsonArray(path, encoding, array[1])
    if suffix in JSON_SUFFIXES or text.startswith('{"'):
        return JsonLines(path, encoding)
    return Delimited(path, encoding, options, count_fields)
