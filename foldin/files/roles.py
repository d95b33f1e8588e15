"""What each column of a table of items or users is for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.columns import FIELDS, plain
from foldin.files.dates import IS_DATE
from foldin.files.forms import Form, Tally
from foldin.files.reading import Source


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


CODES = _words("id no nr code sku ean upc gtin isbn asin zip zipcode postcode barcode uuid guid mpn key")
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
PLURALS = _words("tags genres categories keywords labels topics interests")
LINK = (
    r"(?i)^(?:[a-z][a-z0-9+.-]*://|www\.|/\S*$|\S+@\S+\.\w+$|\S+\.(?:jpe?g|png|gif|webp|avif|svg|html?|pdf)$)"
)
FEW_ROWS = 30  # in fewer, every column looks unique
FORM_NAMES = {"string": "", "json": " (JSON)"}


@dataclass(frozen=True)
class Role:
    """`parts` are where the value goes: under `name` in features or attributes, or as a whole field."""

    name: str | None
    parts: tuple[str, ...]
    form: Form = "string"
    reason: str = ""

    def __str__(self) -> str:
        if not self.parts:
            return f"ignored: {self.reason}" if self.reason else "ignored"
        if self.name is None:
            return self.parts[0]
        parts = " and ".join(part.removesuffix("s") for part in self.parts)
        return parts + FORM_NAMES.get(self.form, f" ({self.form})")


def name_words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _has(name: str, vocabulary: frozenset[str]) -> bool:
    """Whatever the letter case: `InvoiceNo` and `INVOICENO` both have `invoice`."""
    joined = plain(name)
    long_words = (word for word in vocabulary if len(word) > 4 or word in ("date", "code", "url"))
    return bool(name_words(name) & vocabulary) or any(
        joined.startswith(word) or joined.endswith(word) for word in long_words
    )


def _is(name: str, vocabulary: frozenset[str]) -> bool:
    """`Title` and `product_name` are titles, but `brand_name` is not."""
    return bool(
        re.fullmatch(f"(?:{'|'.join(OWN)})*(?:{'|'.join(vocabulary)})(?:{'|'.join(OWN)})*", plain(name))
    )


def _share(cells: pl.Series, pattern: str) -> float:
    return cells.str.contains(pattern).sum() / max(len(cells), 1)


def _guess(name: str, form: Form, cells: pl.Series, for_users: bool) -> tuple[str, ...]:
    """`cells` is a sample of the column, with one cell for each id."""
    unique = len(cells) >= FEW_ROWS and cells.n_unique() > 0.8 * len(cells)
    dated = form == "date" or _share(cells, IS_DATE) > 0.5
    if form == "boolean":
        return ("attributes",) if _has(name, CHANGING) else ("features",)
    if dated or _share(cells, LINK) > 0.5 or _has(name, REFERENCES | CHANGING) or _share(cells, r"^\{") > 0.5:
        return ("attributes",)
    if for_users and _has(name, PERSONAL):
        return ()
    if form in ("list", "json"):
        return ("features",)
    if form == "number":  # that of a column with no name, and no two alike, is a data frame's index
        return ("attributes",) if unique and name.isdecimal() else ("features",)
    if _is(name, TITLES) and not for_users:
        return ("text", "attributes")
    if (
        _is(name, PROSE)
        or (unique and _share(cells, r"\S\s+\S") > 0.5)
        or _share(cells, r"(?s)^.{200}") > 0.1
    ):
        return ("text",)
    return ("attributes",) if unique else ("features",)


def _form(name: str, tally: Tally | None, cells: pl.Series) -> Form:
    if tally is None:  # the cells are JSON
        kinds: dict[Form, str] = {"number": "^[-0-9]", "boolean": "^[tf]", "list": r"^\[", "json": r"^\{"}
        return next((form for form, start in kinds.items() if _share(cells, start) > 0.5), "string")
    if _is(name, TITLES | PROSE) or (tally.form == "number" and _has(name, CODES)):
        return "string"
    listed = _has(name, PLURALS) or tally.counts["|"] > 0.1 * tally.values
    return "list" if tally.form == "string" and listed and _share(cells, LINK) <= 0.5 else tally.form


def choose_roles(
    source: Source, tallies: Mapping[str, Tally], sample: Mapping[str, pl.Series], varying: set[str]
) -> dict[str, Role]:
    """`varying` columns differ among the rows of one id."""
    kind, names = source.job.kind, source.table.names
    flags = {
        flag: source.flagged(flag)
        for flag in ("features", "text", "attributes", "lists", "strings", "ignore")
    }
    if both := set(flags["features"]) & set(flags["attributes"]):
        raise InvalidInput(
            f"{min(both)!r} is in both --features and --attributes; a feature can be filtered on too"
        )
    renamed = {column: field for field, column in source.fields.items()}
    roles = {}
    for column in names:
        name, cells, tally = renamed.get(column, column), sample[column].drop_nulls(), tallies.get(column)
        form = _form(name, tally, cells)
        holds_objects = _share(cells, r'^"?\{') == (len(cells) > 0) or (not tally and column == name)
        parts = tuple(part for part in ("features", "text", "attributes") if column in flags[part])
        if (
            column in renamed
            and name in FIELDS[kind]
            and (holds_objects or name not in ("features", "attributes"))
        ):
            whole: dict[str, Form] = {"text": "string", "id": "string", "available": "boolean"}
            roles[column] = Role(None, (name,), whole.get(name, "json"))
            continue
        if column in flags["lists"] or column in flags["strings"] or parts == ("text",):
            form = "list" if column in flags["lists"] else "string"
        asked = bool(parts) or column in renamed or column in flags["lists"] or column in flags["strings"]
        name = name.replace(":", "_").lstrip("$") or column
        if column in flags["ignore"] or not (asked or not tally or tally.counts["filled"]):
            roles[column] = Role(name, (), reason="" if column in flags["ignore"] else "it is empty")
        elif column in varying and not asked:
            roles[column] = Role(name, (), reason="it differs among the rows of one id")
        else:
            texts = cells if tally else cells.str.strip_chars('"')
            parts = parts or (
                ("features",) if column in flags["lists"] else _guess(name, form, texts, kind == "users")
            )
            if kind == "users" and parts in [(), ("attributes",)]:
                roles[column] = Role(name, (), reason="it is not something to learn from")
            else:
                roles[column] = Role(name, parts, "string" if parts == ("text",) else form)
    return roles
