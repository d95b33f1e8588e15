"""Applying a file's row to a stored item or user. The row sets what it has columns for, and keeps the rest.

A patch is a record with up to three more keys:

- `blank` lists the features and attributes whose cells are blank, and which are therefore removed.
- `titles` names the title columns, if they are the file's only text.
- `prose_only` is true if the file has text but no title column.
"""

import orjson

from foldin import limits
from foldin.errors import InvalidInput
from foldin.schemas import records
from foldin.schemas.records import Record

PARTS = ("features", "attributes")
PATCH_KEYS = frozenset({"blank", "titles", "prose_only"})


def _with_titles(stored: Record, patch: Record) -> str:
    """The stored text with its titles replaced, so that a price list with titles keeps the descriptions."""
    text: str = stored["text"]
    for name in patch["titles"]:
        old, new = (
            str(next((record[part][name] for part in PARTS if name in (record.get(part) or {})), ""))
            for record in (stored, patch)
        )
        if old and f"\n{old}\n" in f"\n{text}\n":
            text = f"\n{text}\n".replace(f"\n{old}\n", f"\n{new}\n" if new else "\n", 1)[1:-1]
        elif new not in text:
            text = f"{new}\n{text}"
    return text


def _with_prose(stored: Record, patch: Record) -> str:
    """The new text, after those lines of the stored text that are also an attribute, as a title is."""
    prose, attributes = patch.get("text") or "", (stored.get("attributes") or {}).values()
    titles = [line for line in stored["text"].split("\n") if line in attributes and line not in prose]
    return "\n".join(filter(None, [*titles, prose]))


def overwritten(stored: Record | None, patch: Record) -> Record:
    if PATCH_KEYS.isdisjoint(patch):
        return patch
    return {field: value for field, value in patch.items() if field not in PATCH_KEYS}


def merged(stored: Record | None, patch: Record) -> Record:
    given = overwritten(stored, patch)
    if stored is None or (stored == given and "blank" not in patch):
        return given
    record = stored | given
    if stored.get("text") and patch.get("titles"):
        record["text"] = _with_titles(stored, patch) or None
    elif stored.get("text") and patch.get("prose_only"):
        record["text"] = _with_prose(stored, patch) or None
    for part, other in PARTS, PARTS[::-1]:
        if old := stored.get(part):
            new = patch.get(part) or {}
            # A name that the file gives to the other part moves there.
            gone = {*patch.get("blank", ()), *(patch.get(other) or ())}
            gone.update(name for name, value in new.items() if value is None and old.get(name, 0) is not None)
            record[part] = {name: value for name, value in (old | new).items() if name not in gone} or None
    if record != stored:
        _check_size(record)
    return record


def _check_size(record: Record) -> None:
    """The stored record and the patch are each valid, but together they may be past a limit."""
    if len(orjson.dumps(record)) > 4 * limits.FIELDS_PER_RECORD:  # A shorter record is within every limit.
        try:
            records.validated(records.ITEM, record)
        except InvalidInput as error:
            raise InvalidInput(f"{record['id']!r} with its stored fields: {error}; see --overwrite") from None
