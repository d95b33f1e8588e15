"""What each column of a table of items or users is for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.columns import FIELDS, name_key
from foldin.files.infer.cell_types import CellCounts, CellType
from foldin.files.infer.dates import IS_DATE
from foldin.files.read.typed import JsonLines
from foldin.files.source import Source


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


CODES = _words("id no nr code sku ean upc gtin isbn asin zip zipcode postcode barcode uuid guid mpn phone")
REFERENCES = _words("invoice order url uri link href image img photo thumbnail slug handle index unnamed")
CHANGING = _words("stock quantity qty inventory availability date time timestamp created updated modified")
PERSONAL = _words(
    "name firstname lastname surname username email mail phone mobile address street password ip"
)
TITLES = _words("title name headline")
PROSE = _words("description desc summary overview abstract body content about bio plot synopsis")
OWN = _words(
    "product item article movie book short long full display me html"
)  # may go with a title or prose
PLURALS = _words("tags genres categories keywords labels topics interests ids")
LINK = (
    r"(?i)^(?:[a-z][a-z0-9+.-]*://|www\.|/\S*$|\S+@\S+\.\w+$|\S+\.(?:jpe?g|png|gif|webp|avif|svg|html?|pdf)$)"
)
FEW_ROWS = 30  # in fewer, every column looks unique
TYPE_LABELS = {"string": "", "as it is": "", "json": " (JSON)"}
FIELD_TYPES: dict[str, CellType] = {"text": "string", "available": "boolean"}
FLAGS = ("features", "text", "attributes", "lists", "strings", "ignore")


@dataclass(frozen=True)
class Role:
    """`parts` are where the value goes: under `name` in features or attributes, or as a whole field."""

    name: str | None
    parts: tuple[str, ...]
    type: CellType = "string"
    reason: str = ""  # for having no parts

    def __str__(self) -> str:
        if not self.parts:
            return f"ignored: {self.reason}" if self.reason else "ignored"
        if self.name is None:
            return self.parts[0]
        parts = " and ".join(part.removesuffix("s") for part in self.parts)
        return parts + TYPE_LABELS.get(self.type, f" ({self.type})")


def _name_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _has(name: str, vocabulary: frozenset[str]) -> bool:
    """Whatever the letter case: `InvoiceNo` and `INVOICENO` both have `invoice`."""
    joined = name_key(name)
    long_words = (word for word in vocabulary if len(word) > 4 or word in ("date", "code", "url"))
    return bool(vocabulary.intersection(_name_words(name))) or any(
        joined.startswith(word) or joined.endswith(word) for word in long_words
    )


def _is(name: str, vocabulary: frozenset[str]) -> bool:
    """`Title` and `product_name` are titles, but `brand_name` is not."""
    return bool(
        re.fullmatch(f"(?:{'|'.join(OWN)})*(?:{'|'.join(vocabulary)})(?:{'|'.join(OWN)})*", name_key(name))
    )


def _share(cells: pl.Series, pattern: str) -> float:
    return int(cells.str.contains(pattern).sum()) / max(len(cells), 1)


def _guess_parts(name: str, type: CellType, cells: pl.Series, for_users: bool) -> tuple[str, ...]:
    """`cells` is a sample of the column, with one cell for each id."""
    unique = len(cells) >= FEW_ROWS and cells.n_unique() > 0.8 * len(cells)
    dated = type == "date" or _share(cells, IS_DATE) > 0.5
    if type == "boolean":
        return ("attributes",) if _has(name, CHANGING) else ("features",)
    if dated or _share(cells, LINK) > 0.5 or _has(name, REFERENCES | CHANGING) or _share(cells, r"^\{") > 0.5:
        return ("attributes",)
    if for_users and _has(name, PERSONAL):
        return ()
    if type in ("list", "json"):
        return ("features",)
    if type == "number":  # a first column with no name, and no two cells alike, is a data frame's index
        return ("attributes",) if name == "1" and cells.is_unique().all() else ("features",)
    if _is(name, TITLES) and not for_users:
        return ("text", "attributes")
    if (
        _is(name, PROSE)
        or (unique and _share(cells, r"\S\s+\S") > 0.5)
        or _share(cells, r"(?s)^.{200}") > 0.1
    ):
        return ("text",)
    return ("attributes",) if unique else ("features",)


def _infer_type(name: str, counts: CellCounts | None, cells: pl.Series) -> CellType:
    """With no tally the cells are JSON."""
    starts: dict[CellType, str] = {"number": "^[-0-9]", "boolean": "^[tf]", "list": r"^\[", "json": r"^\{"}
    found = [type for type, start in starts.items() if _share(cells, start) > 0.5]
    type: CellType = counts.type if counts else found[0] if found else "as it is"
    last_word = "".join(_name_words(name)[-1:])
    if type == "number" and (last_word in CODES or last_word.endswith("code")):
        return "string"
    if counts is None:
        return type
    if _is(name, TITLES | PROSE):
        return "string"
    listed = _has(name, PLURALS) or counts.counts["|"] > 0.1 * counts.values
    joined = type == "string" or (type == "number" and counts.counts[","])
    return "list" if listed and joined and _share(cells, LINK) <= 0.5 else type


def _is_whole_field(field: str, cells: pl.Series, is_json: bool) -> bool:
    """A shop's own column named `features` holds words, not an object."""
    return field not in ("features", "attributes") or is_json or cells.str.contains(r'^"?\s*\{').all()


def _role(name: str, flags: set[str], counts: CellCounts | None, cells: pl.Series, for_users: bool) -> Role:
    parts: tuple[str, ...] = tuple(part for part in ("features", "text", "attributes") if part in flags)
    type: CellType = (
        "list" if "lists" in flags else "string" if "strings" in flags else _infer_type(name, counts, cells)
    )
    if not parts:
        texts = cells if counts else cells.str.strip_chars('"')
        parts = ("features",) if "lists" in flags else _guess_parts(name, type, texts, for_users)
    if for_users and parts in [(), ("attributes",)]:
        return Role(name, (), reason="it is not something to learn from")
    if parts == ("text",) and "lists" not in flags:
        type = "string" if counts else "as it is"
    return Role(name.replace(":", "_").lstrip("$") or "_", parts, type)


def choose_roles(
    source: Source, counted: Mapping[str, CellCounts], sample: Mapping[str, pl.Series], varying: set[str]
) -> dict[str, Role]:
    """`varying` columns differ among the rows of one id."""
    kind, fields, roles = source.job.kind, source.fields, {}
    flagged = {flag: source.flagged(flag) for flag in FLAGS}
    renamed = {column: field for field, column in fields.items() if field != "id"}
    for column in source.table.names:
        name, cells, counts = (
            renamed.get(column, column),
            sample[column].drop_nulls(),
            counted.get(column),
        )
        flags = {flag for flag, columns in flagged.items() if column in columns}
        asked, is_json = bool(flags) or column in renamed, isinstance(source.table, JsonLines)
        if {"features", "attributes"} <= flags:
            raise InvalidInput(
                f"{column!r} is in both --features and --attributes; filters read features too"
            )
        if column == fields["id"] and not asked:
            roles[column] = Role(None, ("id",))
        elif "ignore" in flags:
            roles[column] = Role(name, ())
        elif column in renamed and name in FIELDS[kind] and _is_whole_field(name, cells, is_json):
            roles[column] = Role(None, (name,), "as it is" if is_json else FIELD_TYPES.get(name, "json"))
        elif counts and not counts.values and not asked:
            roles[column] = Role(name, (), reason="it is empty")
        elif column in varying and not asked:
            roles[column] = Role(name, (), reason="it differs among the rows of one id")
        else:
            roles[column] = _role(name, flags, counts, cells, kind == "users")
    names = [role.name for role in roles.values() if role.name and role.parts]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InvalidInput(f"two columns would both be named {twice!r}; leave one out with --ignore")
    return roles
