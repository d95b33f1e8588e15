"""What POST /items, /users and /interactions do with a body, in whichever process it is handled."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter
from sqlalchemy import Connection

from foldin import limits
from foldin.arrays import Array
from foldin.errors import FoldinError, InvalidInput, TooLarge
from foldin.schemas import records
from foldin.schemas.messages import Recorded
from foldin.schemas.records import Record
from foldin.schemas.weights import Weights
from foldin.service.http.parsing import parse_json, validate
from foldin.store.interactions import record_interactions
from foldin.store.items import put_items
from foldin.store.users import put_users

Kind = Literal["items", "users", "interactions"]

BATCH = Field(max_length=limits.BATCH_RECORDS, fail_fast=True)
Items = Annotated[list[records.Item], BATCH]
Users = Annotated[list[records.User], BATCH]
Interactions = Annotated[list[records.Interaction], BATCH]
ONE = {"items": records.ITEM, "users": records.USER, "interactions": records.INTERACTION}
MANY: dict[str, TypeAdapter[Any]] = {
    "items": TypeAdapter(Items),
    "users": TypeAdapter(Users),
    "interactions": TypeAdapter(Interactions),
}
PUT: dict[str, Callable[[Connection, list[Record]], int]] = {"items": put_items, "users": put_users}


class RecordBatch:
    """The validated records of one request."""

    def __init__(self, kind: Kind, body: bytes) -> None:
        value = parse_json(body)
        if not isinstance(value, list | dict):
            raise InvalidInput("the body must be one record or an array of records")
        self.kind, self._lone = kind, isinstance(value, dict)
        if not self._lone and len(value) > limits.BATCH_RECORDS:
            raise TooLarge(f"the batch holds {len(value):,} records; the limit is {limits.BATCH_RECORDS:,}")
        self.records: list[Record] = (
            [validate(ONE[kind], value)] if self._lone else validate(MANY[kind], value)
        )

    def store(self, conn: Connection, weights: Weights) -> Any:
        """Returns the route's answer."""
        if self.kind != "interactions":
            PUT[self.kind](conn, self.records)
            return {"accepted": len(self.records)}
        try:
            return recorded(record_interactions(conn, self.records, weights))
        except FoldinError as error:
            if self._lone and error.field:
                raise type(error)(str(error).removeprefix("[0]."), error.field.removeprefix("[0].")) from None
            raise


def recorded(new: Array) -> Recorded:
    accepted = sum(new.tolist())
    return {"accepted": accepted, "duplicates": len(new) - accepted}
