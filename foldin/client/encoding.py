"""Python values as the JSON, batches and paths that the service takes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import date
from decimal import Decimal
from typing import Any
from urllib.parse import quote
from uuid import UUID

from foldin import limits
from foldin.client.parameters import Id, Record

BATCH_BYTES = 4 * 2**20


def json_value(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "dtype") and value.dtype.kind == "M":  # in nanoseconds, `tolist` would give an integer
        value = value.astype("datetime64[us]")
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Decimal):  # as database drivers give prices, and some give ids
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, Set):
        return sorted(value, key=str)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


# NaN is sent as it is, so that the server names its field.
to_json = json.JSONEncoder(default=json_value, separators=(",", ":")).encode


def batches(records: Iterable[Record]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in map(to_json, records):
        if batch and (len(batch) == limits.BATCH_RECORDS or size + len(text) > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text)
    if batch:
        yield batch


def each_record(records: Record | Iterable[Record]) -> Iterable[Record]:
    return [records] if isinstance(records, Mapping) else records


def path_of(kind: str, id: Id) -> str:
    """Dots too are encoded, or the ids `.` and `..` would be taken as steps in the path."""
    return f"/{kind}/{quote(str(id), safe='').replace('.', '%2E')}"


def without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
