"""Item and user records as they are stored: JSON text in which equal records are spelt the same."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import orjson

from foldin.errors import FoldinError
from foldin.schemas.records import Record

RECORDS_PER_READ = 5_000
# Takes the stored record, or None, and what was sent for its id. Returns the valid record to store.
Merge = Callable[[Record | None, Record], Record]


class Written(NamedTuple):
    """What became of the distinct ids in a batch of records."""

    new: int = 0
    changed: int = 0
    restored: int = 0  # items that had been deleted
    unchanged: int = 0

    @classmethod
    def counted(cls, total: int, written: Collection[str], before: Mapping[str, str | None]) -> "Written":
        new = sum(id not in before for id in written)
        changed = sum(before.get(id) is not None for id in written)
        return cls(new, changed, len(written) - new - changed, total - len(written))


def canonical_text(record: Record) -> str:
    present = {part: value for part, value in record.items() if value is not None}
    return orjson.dumps(present, option=orjson.OPT_SORT_KEYS).decode()


def json_array(texts: Iterable[str]) -> str:
    return f"[{','.join(texts)}]"


def changed_texts(
    sent: Sequence[Record], ids: Container[str], stored: Mapping[str, str | None], merge: Merge | None
) -> dict[str, str]:
    """The new text of each of `ids` whose record differs from the stored one once `sent` is applied."""
    latest: dict[str, Record] = {}
    for place, record in enumerate(sent):
        if (id := record["id"]) not in ids:
            continue
        try:
            latest[id] = (
                merge(latest.get(id) or orjson.loads(stored.get(id) or "null"), record) if merge else record
            )
        except FoldinError as error:
            field = f"[{place}].{error.field}" if error.field else f"[{place}]"
            cause = str(error).removeprefix(f"{error.field}: ")
            raise type(error)(f"{field}: {cause}", field) from None
    return {id: text for id, record in latest.items() if (text := canonical_text(record)) != stored.get(id)}


def parse_records(rows: Iterable[tuple[str]]) -> list[Record]:
    return [orjson.loads(text) for (text,) in rows]
