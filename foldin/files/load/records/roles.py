"""What each column of a table of items or users is for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.columns import FIELDS, field_name, fitting, name_key
from foldin.files.infer.availability import tells_availability
from foldin.files.infer.cell_types import CellCounts, CellType
from foldin.files.infer.dates import IS_DATE
from foldin.files.infer.lists import LABEL_KEYS, OBJECT
from foldin.files.infer.stored_fields import StoredField
from foldin.files.options import COLUMN_FLAGS
from foldin.files.report import IGNORED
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
# These words may go with a title or prose.
OWN = _words("product item lineitem article movie book short long full display me html")
PLURALS = _words("tags genres categories keywords labels topics interests ids")
LINK = (
    r"(?i)^(?:[a-z][a-z0-9+.-]*://|www\.|/\S*$|\S+@\S+\.\w+$|\S+\.(?:jpe?g|png|gif|webp|avif|svg|html?|pdf)$)"
)
DESCRIPTIONS = [
    f"(?:product|item|article|book|movie|long|full)*(?:{words})(?:html|long|text)?"
    for words in ("body|content", "description|desc", "overview|abstract|plot|synopsis")
]
LABELLED = rf"""["'](?:{"|".join(LABEL_KEYS)})["']\s*:"""
FEW_ROWS = 30  # In fewer rows, every column looks unique.
MOST_VARIANTS = 20  # on average; larger groups are categories
TYPE_LABELS = {"string": "", "code": "", "as it is": "", "json": " (JSON)"}
FIELD_TYPES: dict[str, CellType] = {
    "text": "string",
    "available": "boolean",
    "deleted": "boolean",
    "group": "code",
    "merged_into": "string",
}
EMPTY = "it is empty"


@dataclass(frozen=True)
class Role:
    """`parts` are where the value goes: under `name` in features or attributes, or as a whole field."""

    name: str | None
    parts: tuple[str, ...]
    type: CellType = "string"
    reason: str = ""  # for having no parts
    separator: str | None = None  # of a list, if the layout fixes it

    @property
    def is_text_and_field(self) -> bool:
        """Whether the value is both a line of the text and a field of its own."""
        return "text" in self.parts and len(self.parts) > 1

    def __str__(self) -> str:
        if not self.parts:
            return f"{IGNORED}: {self.reason}" if self.reason else IGNORED
        if self.name is None:
            return self.parts[0]
        parts = " and ".join(part.removesuffix("s") for part in self.parts)
        return parts + TYPE_LABELS.get(self.type, f" ({self.type})")


@dataclass
class Evidence:
    """What the roles are chosen from."""

    sample: Mapping[str, pl.Series]  # one cell for each id; JSON text if the file has types
    counts: Mapping[str, CellCounts]  # of the whole file, if it has no types
    excluded: Mapping[str, str]  # columns that are not the record's, and why
    stored: Mapping[str, StoredField]  # by `name_key`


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


def is_title(name: str) -> bool:
    return _is(name, TITLES)


def _share(cells: pl.Series, pattern: str) -> float:
    return int(cells.str.contains(pattern).sum()) / max(len(cells), 1)


def _guess_parts(name: str, type: CellType, cells: pl.Series, for_users: bool) -> tuple[str, ...]:
    """`cells` is a sample of the column, with one cell for each id."""
    unique = len(cells) >= FEW_ROWS and cells.n_unique() > 0.8 * len(cells)
    dated = type == "date" or _share(cells, IS_DATE) > 0.5
    if type == "boolean":
        return ("attributes",) if _has(name, CHANGING) else ("features",)
    if dated or _share(cells, LINK) > 0.5 or _has(name, REFERENCES | CHANGING):
        return ("attributes",)
    objects = cells.filter(cells.str.contains(r"^\[\s*\{"))
    if _share(cells, OBJECT) > 0.5 or not objects.str.contains(LABELLED).all():
        return ("attributes",)
    if for_users and _has(name, PERSONAL):
        return ()
    if type in ("list", "json", "number"):
        return ("features",)
    if is_title(name) and not for_users:
        return ("text", "attributes")
    if (
        _is(name, PROSE)
        or (unique and _share(cells, r"\S\s+\S") > 0.5)
        or _share(cells, r"(?s)^.{200}") > 0.1
    ):
        return ("text",)
    return ("attributes",) if unique else ("features",)


def _infer_type(name: str, counts: CellCounts | None, cells: pl.Series) -> CellType:
    """With no counts the cells are JSON."""
    starts: dict[CellType, str] = {"number": "^[-0-9]", "boolean": "^[tf]", "list": r"^\[", "json": r"^\{"}
    found = [type for type, start in starts.items() if _share(cells, start) > 0.5]
    type: CellType = counts.type if counts else found[0] if found else "as it is"
    last_word = "".join(_name_words(name)[-1:])
    if type == "number" and (last_word in CODES or last_word.endswith("code")):
        return "code"
    if counts is None:
        return type
    if _is(name, TITLES | PROSE):
        return "string"
    listed = _has(name, PLURALS) or counts.counts["|"] > 0.1 * counts.values
    joined = type == "string" or (type == "number" and counts.counts[","])
    return "list" if listed and joined and _share(cells, LINK) <= 0.5 else type


def _is_whole_field(field: str, column: str, cells: pl.Series, source: Source) -> bool:
    """A shop's own column may share a field's name and mean something else."""
    if field in ("features", "attributes"):
        return source.table.is_json or cells.str.contains(r'^"?\s*\{').all()
    if field in source.job.options.map:
        return True
    if field == "deleted":
        return cells.str.contains("(?i)^(?:true|false|t|f|yes|no|0|1)$").all()
    if field == "group" and "itemgroup" not in name_key(column) and "features" not in source.fields:
        return len(cells) <= MOST_VARIANTS * cells.n_unique()
    return True


def _is_index(column: str, cells: pl.Series) -> bool:
    """Data frames save their row numbers as a first column with no name."""
    return name_key(column) in ("1", "unnamed0", "indexlevel0") and cells.str.contains("^[0-9]+$").all()


def _role(name: str, flags: set[str], counts: CellCounts | None, cells: pl.Series, for_users: bool) -> Role:
    parts: tuple[str, ...] = tuple(part for part in ("features", "text", "attributes") if part in flags)
    type = _infer_type(name, counts, cells)
    if flags & {"lists", "strings"}:
        type = "list" if "lists" in flags else "string"
    if not parts:
        texts = cells if counts else cells.str.strip_chars('"')
        parts = ("features",) if "lists" in flags else _guess_parts(name, type, texts, for_users)
    if for_users and parts in [(), ("attributes",)]:
        return Role(name, (), reason="it is not something to learn from")
    if parts == ("text",) and "lists" not in flags:
        type = "string" if counts else "as it is"
    return Role(name, parts, type)


def _like_stored(role: Role, stored: StoredField, typed: bool) -> Role:
    """A short file shows little about a column, so a field that is stored already keeps its role and type."""
    is_text = "text" in role.parts and (stored.part == "attributes" or _is(stored.name, TITLES | PROSE))
    parts = ("text", stored.part) if is_text else (stored.part,)
    if typed or role.type in ("list", "json", "date"):
        return replace(role, parts=parts)
    return replace(role, parts=parts, type=role.type if role.type == "code" else stored.type or role.type)


def _named_role(source: Source, evidence: Evidence, column: str, name: str, flags: set[str]) -> Role:
    """The role of a column that goes under its own name, if anywhere."""
    cells, counts = evidence.sample[column].drop_nulls(), evidence.counts.get(column)
    asked = bool(flags) or column in map(source.fields.get, source.job.options.map)
    name = field_name(name)
    stored = evidence.stored.get(name_key(name))
    if stored and name == column and stored.name not in source.table.names:
        name = stored.name  # `Stock` in this file updates `stock`.
    hints = set() if flags else source.layout.flags_of(column)
    if "ignore" in flags or ("ignore" in hints and not asked):
        return Role(name, ())
    if counts and not counts.values and not asked:
        return Role(name, (), reason=EMPTY)
    if _is_index(column, cells) and not asked:
        return Role(name, (), reason="it holds row numbers")
    role = _role(name, flags or hints, counts, cells, source.job.kind == "users")
    if "lists" in hints:
        role = replace(role, separator=",")
    if stored and stored.name == name and not (flags or hints):
        role = _like_stored(replace(role, reason=""), stored, source.table.typed)
    may_tell = source.job.kind == "items" and "available" not in source.fields and not flags
    if may_tell and tells_availability(name, cells.unique().str.strip_chars('"').to_list()):
        role = replace(role, parts=(*role.parts, "available"))
    return role


def _keep_further_texts(roles: dict[str, Role], flagged: list[str]) -> None:
    """Make each text but the main description an attribute too, so that a later file can replace it alone."""
    texts = {role.name: column for column, role in roles.items() if role.name and role.parts == ("text",)}
    main = fitting(list(texts), *DESCRIPTIONS)[:1]
    for name, column in texts.items():
        if name not in main and column not in flagged:
            roles[column] = replace(roles[column], parts=("text", "attributes"))


def choose_roles(source: Source, evidence: Evidence) -> dict[str, Role]:
    fields, mapped, roles = source.fields, source.job.options.map, {}
    flagged = {flag: source.flagged(flag) for flag in COLUMN_FLAGS}
    field_of = {column: field for field, column in fields.items() if field != "id"}
    for column in source.table.names:
        flags = {flag for flag, columns in flagged.items() if column in columns}
        field = field_of.get(column, "")
        asked = bool(flags) or field in mapped
        if {"features", "attributes"} <= flags:
            raise InvalidInput(
                f"{column!r} is in both --features and --attributes; filters read features too"
            )
        if column == fields["id"] and not asked:
            roles[column] = Role(None, ("id",))
        elif column in evidence.excluded and not asked:
            roles[column] = Role(column, (), reason=evidence.excluded[column])
        elif (
            field in FIELDS[source.job.kind]
            and "ignore" not in flags
            and _is_whole_field(field, column, evidence.sample[column].drop_nulls(), source)
        ):
            type = FIELD_TYPES.get(field, "json")
            if source.table.is_json and column == field and type != "code":
                type = "as it is"
            roles[column] = Role(None, (field,), "string" if type == "code" and source.keeps_ids else type)
        else:
            roles[column] = _named_role(source, evidence, column, field if field in mapped else column, flags)
    if source.job.kind == "items":
        _keep_further_texts(roles, flagged["text"])
    names = [role.name for role in roles.values() if role.name and role.parts]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InvalidInput(f"two columns would both be named {twice!r}; leave one out with --ignore")
    return roles
