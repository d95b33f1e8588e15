"""Product feeds in XML, as RSS or Atom. Each `item` is a row, and its child elements are the cells."""

from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import Element, ParseError

import polars as pl
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from foldin.errors import InvalidInput
from foldin.files.read.table import CHUNK_CHARACTERS, Cells, Chunk, Table, open_bytes

ROW_TAGS = ("item", "entry", "product")
CHARACTERS_PER_ROW = 1_000  # a guess, which only sets the size of a chunk


def _local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _cells(row: Element) -> dict[str, str]:
    """Nested and repeated elements are joined into one cell."""
    values: dict[str, list[str]] = {}
    for child in row:
        parts = filter(None, map(str.strip, child.itertext()))
        if text := (" " if (child.text or "").strip() else ":").join(parts) or child.get("href"):
            values.setdefault(_local_name(child), []).append(text)
    return {
        name: ("," if name.endswith("link") else "|").join(dict.fromkeys(texts))
        for name, texts in values.items()
    }


def _rows(content: BinaryIO) -> Iterator[dict[str, str]]:
    ancestors: list[Element] = []
    row: Element | None = None
    try:
        for event, element in iterparse(content, ("start", "end")):
            if event == "start":
                ancestors.append(element)
                if row is None and _local_name(element) in ROW_TAGS:
                    row = element
                continue
            ancestors.pop()
            if row is not None and element is row:
                yield _cells(row)
                row = None
            if row is None and ancestors:
                ancestors[-1].remove(element)  # Otherwise the whole feed would stay in memory.
    except DefusedXmlException:
        raise InvalidInput(
            "the XML declares entities, which are never expanded; remove its DOCTYPE"
        ) from None
    except (ParseError, ValueError, LookupError) as error:
        raise InvalidInput(f"the XML cannot be read: {error}") from None


class XmlFeed(Table):
    typed = False
    has_header = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if not self.head():
            raise InvalidInput(f"the XML has no {' or '.join(ROW_TAGS)} element with others inside it")

    def chunks(self, wanted: Collection[str] | None = None, size: int | None = None) -> Iterator[Chunk]:
        with open_bytes(self.path) as (content, file):
            rows, start = _rows(content), 1
            while block := list(islice(rows, 1 + (size or CHUNK_CHARACTERS) // CHARACTERS_PER_ROW)):
                self.add_names(dict.fromkeys(chain.from_iterable(block)))
                cells: dict[str, Cells] = {
                    name: pl.Series([row.get(name) for row in block], dtype=pl.String) for name in self.names
                }
                yield Chunk(
                    pl.int_range(start, start := start + len(block), eager=True), cells, [], file.tell()
                )
