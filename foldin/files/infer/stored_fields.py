"""The features and attributes that stored records have, so that a later file can agree with them."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from foldin.files.columns import name_key
from foldin.files.infer.cell_types import CellType
from foldin.schemas.records import Record

# A file's cells can always be read as these types. Numbers cannot be demanded of it.
TYPES: dict[type, CellType] = {str: "string", list: "list"}


class StoredField(NamedTuple):
    name: str
    part: str  # "features" or "attributes"
    type: CellType | None


def stored_fields(records: Iterable[Record], in_file: Container[str]) -> dict[str, StoredField]:
    """Return the fields of `records` by `name_key`.

    Types are taken only from records that are not `in_file`, so that a corrected file can change them.
    """
    fields: dict[str, StoredField] = {}
    types: dict[str, set[type]] = {}
    for record in records:
        for part in "features", "attributes":
            for name, value in record.get(part, {}).items():
                fields.setdefault(name_key(name), StoredField(name, part, None))
                if record["id"] not in in_file and value is not None:
                    types.setdefault(name, set()).add(type(value))
    only = {name: TYPES.get(found.pop()) for name, found in types.items() if len(found) == 1}
    return {key: field._replace(type=only.get(field.name)) for key, field in fields.items()}
