"""The stored spelling of item and user records."""

from collections.abc import Iterable

import orjson

from foldin.schemas.records import Record

RECORDS_PER_READ = 5_000


def canonical(records: Iterable[Record]) -> str:
    """A JSON array with each id's last record, spelt so that equal records are equal text."""
    latest = {record["id"]: record for record in records}
    whole = [
        {part: value for part, value in record.items() if value is not None} for record in latest.values()
    ]
    return orjson.dumps(whole, option=orjson.OPT_SORT_KEYS).decode()


def parsed(rows: Iterable[tuple[str]]) -> list[Record]:
    return [orjson.loads(text) for (text,) in rows]
