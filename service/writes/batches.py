"""The bodies of the routes that take many records, parsed and stored in whichever process handles them."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, TypeAdapter
from sqlalchemy import Connection

from foldin import limits
from foldin.arrays import Array
from foldin.errors import FoldinError, InvalidInput, TooLarge
from foldin.schemas import records
from foldin.schemas.messages import Patch, Recorded
from foldin.schemas.records import Record
from foldin.schemas.weights import Weights
from foldin.service.http.parsing import parse_json, validate
from foldin.store.facts import items, users
from foldin.store.facts.interactions import record_interactions

Kind = Literal["items", "users", "item patches", "user patches", "interactions"]

BATCH = Field(max_length=limits.BATCH_RECORDS, fail_fast=True)
Items = Annotated[list[records.Item], BATCH]
Users = Annotated[list[records.User], BATCH]
Patches = Annotated[list[Patch], BATCH]
Interactions = Annotated[list[records.Interaction], BATCH]
ADAPTERS: dict[Kind, TypeAdapter[Any]] = {
    "items": TypeAdapter(Items),
    "users": TypeAdapter(Users),
    "item patches": TypeAdapter(Patches),
    "user patches": TypeAdapter(Patches),
    "interactions": TypeAdapter(Interactions),
}
WRITERS: dict[Kind, Callable[[Connection, list[Record]], object]] = {
    "items": items.write_items,
    "users": users.write_users,
    "item patches": items.patch_items,
    "user patches": users.patch_users,
}


class Batch(Protocol):
    """One request's validated body. Its length is the number of records that it stores."""

    def __len__(self) -> int: ...

    def store(self, conn: Connection) -> Any:
        """Returns the route's answer."""


def check_length(batch: list[Any]) -> None:
    if len(batch) > limits.BATCH_RECORDS:
        raise TooLarge(f"the batch holds {len(batch):,} records; the limit is {limits.BATCH_RECORDS:,}")


class RecordBatch:
    def __init__(self, kind: Kind, weights: Weights, body: bytes) -> None:
        value = parse_json(body, batch=True)
        if not isinstance(value, list | dict):
            raise InvalidInput("the body must be one record or an array of records")
        self._kind, self._weights, self._lone = kind, weights, isinstance(value, dict)
        sent = value if isinstance(value, list) else [value]
        check_length(sent)
        try:
            self._records: list[Record] = validate(ADAPTERS[kind], sent)
        except InvalidInput as error:
            raise self._placed(error) from None

    def __len__(self) -> int:
        return len(self._records)

    def store(self, conn: Connection) -> Any:
        try:
            if self._kind == "interactions":
                return _recorded(record_interactions(conn, self._records, self._weights))
            WRITERS[self._kind](conn, self._records)
        except FoldinError as error:
            raise self._placed(error) from None
        return {"accepted": len(self._records)}

    @staticmethod
    def store_together(conn: Connection, batches: Sequence["RecordBatch"]) -> list[Recorded]:
        """Stores several batches of interactions as one."""
        joined = [record for batch in batches for record in batch._records]
        new = record_interactions(conn, joined, batches[0]._weights)
        bounds = accumulate(map(len, batches), initial=0)
        return [_recorded(new[start:stop]) for start, stop in pairwise(bounds)]

    def _placed(self, error: FoldinError) -> FoldinError:
        """A record that was sent without an array has no index."""
        if not (self._lone and error.field):
            return error
        detail = str(error).removeprefix("[0]: ").removeprefix("[0].").replace("; [0].", "; ")
        return type(error)(detail, error.field.removeprefix("[0]").removeprefix(".") or None)


def _recorded(new: Array) -> Recorded:
    accepted = sum(new.tolist())
    return {"accepted": accepted, "duplicates": len(new) - accepted}
