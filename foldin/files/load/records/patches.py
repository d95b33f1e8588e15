"""Applying a file's row to a stored item or user. The row sets what it has columns for, and keeps the rest.

A patch is a record with up to four more keys, its marks:

- `blank` lists the features and attributes whose cells are blank, and which are therefore removed.
- `lines` names the columns, such as the title, that are both a part of the text and a field of their own.
- `has_description` says whether the file has the rest of the text.
- `inferred` is true if `available` was worked out from columns such as a status, and was not given.
"""

from typing import Any

import orjson

from foldin import limits
from foldin.errors import InvalidInput
from foldin.files.infer.availability import fields_against_sale
from foldin.schemas import records
from foldin.schemas.records import Record
from foldin.store.facts.documents import KEY_END

PARTS = ("features", "attributes")
MARKS = ("blank", "lines", "has_description", "inferred")
# Valid parts make a valid record if their JSON has no more bytes and keys than this. A value takes two bytes.
SAFE_BYTES, SAFE_KEYS = 2 * limits.VALUES_PER_RECORD, limits.FIELDS_PER_RECORD


def as_words(value: Any) -> str:
    return " ".join(map(as_words, value)) if isinstance(value, list) else str(value)


def _fields(record: Record) -> Record:
    return (record.get("features") or {}) | (record.get("attributes") or {})


def _has_lines(text: str, lines: str) -> bool:
    return bool(lines) and f"\n{lines}\n" in f"\n{text}\n"


def _replace_lines(text: str, old: str, new: str) -> str:
    return f"\n{text}\n".replace(f"\n{old}\n", f"\n{new}\n" if new else "\n", 1)[1:-1]


def _merged_text(stored: Record, patch: Record, fields: Record) -> str:
    """Replace only the parts of the text that the file has. `fields` are those of the merged record."""
    text, before = stored["text"], _fields(stored)
    description = patch.get("text") or ""
    for name in patch["lines"]:
        old, new = as_words(before.get(name, "")), as_words(fields.get(name, ""))
        description = _replace_lines(description, new, "") if new else description
        if _has_lines(text, old):
            text = _replace_lines(text, old, new)
        elif new and not _has_lines(text, new) and (patch["has_description"] or new not in text):
            text = f"{text}\n{new}"
    if not patch["has_description"]:
        return str(text)
    # The stored description is what is left of the text without the lines that are fields.
    values = [value for name, value in fields.items() if isinstance(value, str) or name in patch["lines"]]
    found = [words for words in dict.fromkeys(map(as_words, values)) if _has_lines(text, words)]
    own = [as_words(fields[name]) for name in patch["lines"] if name in fields]
    lines = sorted(
        (words for words in found if words in own or not _has_lines(description, words)), key=text.index
    )
    rest = text
    for words in lines:
        rest = _replace_lines(rest, words, "")
    return str(text) if rest == description else "\n".join(filter(None, [*lines, description]))


def _may_be_sold(stored: Record, patch: Record, fields: Record) -> bool:
    """A row that finds nothing against a sale overrules neither other stored fields nor an edit by hand."""
    if fields_against_sale(fields) - _fields(patch).keys():
        return False
    return stored.get("available") is not False or bool(fields_against_sale(_fields(stored)))


def merged(stored: Record | None, patch: Record) -> Record:
    given = patch.copy()
    for mark in MARKS:
        given.pop(mark, None)
    if stored is None:
        return given
    record = stored | given
    for part, other in PARTS, PARTS[::-1]:
        old, new = stored.get(part), patch.get(part) or {}
        if old and (not old.keys() <= new.keys() or None in new.values()):
            # A name that the file gives to the other part moves there.
            gone = {*patch.get("blank", ()), *(patch.get(other) or ())}
            gone.update(name for name, value in new.items() if value is None and old.get(name, 0) is not None)
            record[part] = {name: value for name, value in (old | new).items() if name not in gone} or None
    if "lines" in patch and stored.get("text") and stored["text"] != patch.get("text"):
        record["text"] = _merged_text(stored, patch, _fields(record)) or None
    if patch.get("inferred") and patch.get("available"):
        record["available"] = _may_be_sold(stored, patch, _fields(record))
    if record != given:
        _check_size(record)
    return record


def _check_size(record: Record) -> None:
    """The stored record and the patch are each valid, but together they may be past a limit."""
    text = orjson.dumps(record)
    if len(text) > SAFE_BYTES or text.count(KEY_END.encode()) > SAFE_KEYS:
        try:
            records.validate_record(records.ITEM, record)
        except InvalidInput as error:
            raise InvalidInput(f"{record['id']!r} with its stored fields: {error}; see --overwrite") from None
