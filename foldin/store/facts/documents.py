"""Item and user records as they are stored: JSON text in which equal records are spelt the same."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from foldin.arrays import Array, packing
from foldin.data.changes import PutItems, PutUsers, record_spans
from foldin.data.features import description
from foldin.errors import FoldinError
from foldin.schemas.records import Record
from foldin.store.log import Packed

RECORDS_PER_READ = 5_000
KEY_END = '":'  # A record's text has this at least once for each of its keys.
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
        replaced = [before[id] for id in before.keys() & written]
        restored = replaced.count(None)
        return cls(len(written) - len(replaced), len(replaced) - restored, restored, total - len(written))


def canonical_text(record: Record) -> str:
    present = {part: value for part, value in record.items() if value is not None}
    return orjson.dumps(present, option=orjson.OPT_SORT_KEYS).decode()


def json_array(texts: Iterable[str]) -> str:
    return f"[{','.join(texts)}]"


@dataclass
class Sent:
    """The records of one write, in order. A record is parsed only if it has to be compared or merged."""

    ids: list[str]
    texts: Sequence[str | None]  # what each is stored as if its id has no record; None if `merge` must say
    record: Callable[[int], Record]  # by its place
    merge: Merge | None = None

    @classmethod
    def of(cls, records: Sequence[Record], merge: Merge | None = None) -> "Sent":
        texts = [None if merge else canonical_text(record) for record in records]
        return cls([record["id"] for record in records], texts, records.__getitem__, merge)

    def renamed(self, names: Mapping[str, str]) -> "Sent":
        ids = [names.get(id, id) for id in self.ids]
        texts = [None if id in names else text for id, text in zip(self.ids, self.texts, strict=True)]
        return Sent(ids, texts, lambda place: self.record(place) | {"id": ids[place]}, self.merge)

    def applied(self, place: int, stored: Record | None) -> Record:
        try:
            return self.merge(stored, self.record(place)) if self.merge else self.record(place)
        except FoldinError as error:
            field = f"[{place}].{error.field}" if error.field else f"[{place}]"
            cause = str(error).removeprefix(f"{error.field}: ")
            raise type(error)(f"{field}: {cause}", field) from None


def changed_texts(
    sent: Sent, ids: Container[str], stored: Mapping[str, str | None]
) -> tuple[dict[str, str], set[str]]:
    """Return the new text of each of `ids` whose record differs from the stored one once `sent` is applied.

    Also return the ids whose records were changed in a part that is learned from.
    """
    latest: dict[str, str] = {}
    redescribed = set()
    for place, (id, text) in enumerate(zip(sent.ids, sent.texts, strict=True)):
        if id not in ids:
            continue
        before = latest.get(id) or stored.get(id)
        if text is None or (before and before != text):
            old = orjson.loads(before) if before else None
            new = sent.applied(place, old)
            if old and stored.get(id) and description(old) != description(new):
                redescribed.add(id)
            text = canonical_text(new)
        latest[id] = text
    return {id: text for id, text in latest.items() if text != stored.get(id)}, redescribed


def log_entries(texts: list[str], user_keys: Array | None = None) -> list[Packed]:
    """Return the entries for these items, or for these users if they have keys."""
    entries = []
    for span in record_spans(list(map(len, texts))):
        change = PutItems([]) if user_keys is None else PutUsers(user_keys[span], [])
        payload = packing.dumps(change, {"records": json_array(texts[span])})
        entries.append(Packed(change, payload, len(texts[span])))
    return entries


def parse_records(rows: Iterable[tuple[str]]) -> list[Record]:
    return [orjson.loads(text) for (text,) in rows]
