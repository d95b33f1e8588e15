"""The records that callers send, and the one validation that HTTP and files share.

Records stay plain dicts. Messages do not repeat the field: the error's location names it.
"""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired, get_args, get_type_hints

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic_core import PydanticCustomError
from typing_extensions import TypedDict

from foldin import limits
from foldin.errors import InvalidInput

Record = dict[str, Any]
Scalar = str | bool | float
FeatureValue = Scalar | list[Scalar] | dict[str, float] | None

UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# An epoch time's size tells its unit. Read as seconds this one is the year 5138, and as milliseconds 1973.
FIRST_MILLISECONDS = 1e11
LAST_SECOND = datetime.max.replace(tzinfo=UTC).timestamp()  # databases write the last day for "never"
FIRST_SECOND = datetime(1, 1, 2, tzinfo=UTC).timestamp()
# Each finer unit starts where the calendar ends in the unit before it, which is the year 1978 in its own.
FIRST_MICROSECONDS = LAST_SECOND * 1e3 + 1
FIRST_NANOSECONDS = LAST_SECOND * 1e6 + 1e3


def _text(value: str, longest: int = limits.TEXT_LENGTH) -> str:
    if len(value) > longest:
        raise ValueError(f"has {len(value):,} characters; the limit is {longest:,}")
    if UNSTORABLE.search(value):
        raise ValueError("holds a NUL or a lone surrogate, which is not text")
    return value


def _id(value: object) -> str:
    if isinstance(value, int) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or not value:
        raise ValueError("must be a string that is not empty, or an integer")
    return _text(value, limits.ID_LENGTH)


def _number(value: object, largest: float = limits.NUMBER) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("must be a number")
    if not abs(value) <= largest:
        raise ValueError(f"must be a finite number within ±{largest:.3g}")
    return value


def _name(name: str) -> str:
    if not name or ":" in name or name.startswith("$"):
        raise ValueError("a field's name must not be empty, hold a colon or start with $")
    return _text(name, limits.NAME_LENGTH)


def _scalar(value: object, longest: int) -> None:
    if isinstance(value, str):
        _text(value, longest)
    elif isinstance(value, list | dict) or value is None:
        raise ValueError("a list may hold only strings, numbers and booleans")
    elif not isinstance(value, bool):
        _number(value)


def _feature(value: Any) -> Any:
    if isinstance(value, dict):
        for label, weight in value.items():
            _text(label, limits.VALUE_LENGTH)
            try:
                _number(weight, limits.WEIGHT)
            except ValueError as error:
                raise ValueError(f"the weight of {label[:40]!r} {error}") from None
    elif value is not None:
        for member in value if isinstance(value, list) else [value]:
            _scalar(member, limits.VALUE_LENGTH)
    return value


def _leaves(value: object, depth: int = 0) -> Iterator[object]:
    if not isinstance(value, list | dict):
        yield value
    elif depth == limits.ATTRIBUTE_DEPTH:
        raise ValueError(f"is nested more than {limits.ATTRIBUTE_DEPTH} deep")
    elif not value:
        yield None  # or any number of empty lists would count as nothing
    else:
        yield from value if isinstance(value, dict) else ()
        for member in value.values() if isinstance(value, dict) else value:
            yield from _leaves(member, depth + 1)


def _attribute_size(attribute: object) -> tuple[int, int]:
    """How many values and characters one attribute holds. Each value is checked on the way."""
    count = length = 0
    for count, leaf in enumerate(_leaves(attribute), 1):
        if count > limits.VALUES_PER_RECORD:
            raise ValueError(f"holds more than {limits.VALUES_PER_RECORD:,} values")
        if isinstance(leaf, str):
            length += len(_text(leaf))
        elif leaf is not None:
            _scalar(leaf, limits.TEXT_LENGTH)
    return count, length


def _check_length(length: int) -> None:
    if length > limits.RECORD_LENGTH:
        raise ValueError(f"hold more than {limits.RECORD_LENGTH:,} characters in all")


def _fault_at(field: str, cause: str, value: object) -> ValidationError:
    """An error that a validator of a whole object raises about one of its fields."""
    fault = PydanticCustomError("value_error", "{cause}", {"cause": cause})
    return ValidationError.from_exception_data("record", [{"type": fault, "loc": (field,), "input": value}])


def _attributes(attributes: Any) -> Any:
    """Checks them all in one pass, since their values are limited both singly and together."""
    total = total_length = 0
    for name, value in attributes.items():
        try:
            count, length = _attribute_size(value)
        except ValueError as error:
            raise _fault_at(name, str(error), value) from None
        total, total_length = total + count, total_length + length
        _check_length(total_length)
        if total > limits.ATTRIBUTE_VALUES:
            raise ValueError(f"hold more than {limits.ATTRIBUTE_VALUES:,} values in all")
    return attributes


def _check_feature_size(features: Record) -> Record:
    count = sum(len(value) if isinstance(value, list | dict) else 1 for value in features.values())
    if count > limits.VALUES_PER_RECORD:
        raise ValueError(f"holds {count:,} values; the limit is {limits.VALUES_PER_RECORD:,}")
    if count * limits.VALUE_LENGTH > limits.RECORD_LENGTH:  # fewer values cannot be too long
        lists = (value if isinstance(value, list | dict) else [value] for value in features.values())
        _check_length(sum(len(member) for members in lists for member in members if isinstance(member, str)))
    return features


def _check_names_distinct(item: Any) -> Any:
    if both := (item.get("features") or {}).keys() & (item.get("attributes") or {}).keys():
        raise ValueError(f"{min(both)!r} is in both features and attributes; keep it in one")
    return item


def _iso_seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError("must be ISO 8601, such as 2026-03-01T10:00:00Z, or epoch seconds") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def epoch_seconds(value: object) -> float:
    """A timestamp in any accepted spelling, as seconds since 1970, to the microsecond."""
    if isinstance(value, datetime):
        value = value.isoformat()
    # A string needs nine digits to be an epoch time, since eight are an ISO 8601 date.
    if isinstance(value, str) and not re.fullmatch(r"[0-9]{9,}(\.[0-9]+)?", value):
        seconds = _iso_seconds(value)
    else:
        number = _number(float(value) if isinstance(value, str) else value)
        size = abs(number)
        steps = (size >= FIRST_MILLISECONDS) + (size >= FIRST_MICROSECONDS) + (size >= FIRST_NANOSECONDS)
        seconds = number / 1000**steps
    if not FIRST_SECOND <= seconds <= LAST_SECOND:
        raise ValueError("is not from 0001-01-02 to 9999-12-31")
    return math.floor(seconds * 1e6 + 0.5) / 1e6


def _type(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be empty")
    return _text(value, limits.NAME_LENGTH)


Id = Annotated[str, BeforeValidator(_id, json_schema_input_type=str | int)]
Name = Annotated[str, AfterValidator(_name)]
Text = Annotated[str, AfterValidator(_text)]
Type = Annotated[str, AfterValidator(_type)]
Weight = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-limits.WEIGHT, le=limits.WEIGHT)]
Amount = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-limits.NUMBER, le=limits.NUMBER)]
Timestamp = Annotated[float, BeforeValidator(epoch_seconds, json_schema_input_type=str | float)]
Vector = Annotated[list[Weight], Field(max_length=limits.VECTOR_LENGTH, fail_fast=True)]
Features = Annotated[
    dict[Name, Annotated[Any, PlainValidator(_feature, json_schema_input_type=FeatureValue)]],
    Field(max_length=limits.FIELDS_PER_RECORD),
    AfterValidator(_check_feature_size),
]
Attributes = Annotated[
    dict[Name, Any], Field(max_length=limits.FIELDS_PER_RECORD), AfterValidator(_attributes)
]
CLOSED = ConfigDict(extra="forbid")


@with_config(CLOSED)
class UserDescription(TypedDict, total=False):
    """What is known of a user. One that is given inline needs no id."""

    id: Id
    features: Features | None
    text: Text | None


@with_config(CLOSED)
class ItemDescription(UserDescription, total=False):
    """What is known of an item. One that is given inline needs no id."""

    group: Id | None
    vector: Vector | None
    attributes: Attributes | None
    available: StrictBool | None


@with_config(CLOSED)
class User(UserDescription):
    """A user's metadata, all of which is learned from."""

    id: Id  # type: ignore[misc]


@with_config(CLOSED)
class ItemRecord(ItemDescription):
    """An item. `features`, `text`, `group` and `vector` are learned from; `attributes` are not."""

    id: Id  # type: ignore[misc]


@with_config(CLOSED)
class InteractionRecord(TypedDict):
    """Something a user did with an item. Give it an `id` to make retries safe.

    A guest's order has an `order_id` and no `user_id`. A negative `quantity` is a return.
    """

    user_id: NotRequired[Id | None]
    item_id: Id
    type: NotRequired[Type | None]
    weight: NotRequired[Weight | None]
    rating: NotRequired[Weight | None]
    timestamp: NotRequired[Timestamp | None]
    id: NotRequired[Id | None]
    quantity: NotRequired[Amount | None]
    price: NotRequired[Amount | None]
    order_id: NotRequired[Id | None]
    ranking_id: NotRequired[Id | None]


def _user_or_order(interaction: Any) -> Any:
    if interaction.get("user_id") is None and interaction.get("order_id") is None:
        raise _fault_at("user_id", "Field required, unless there is an order_id", interaction)
    return interaction


# The one list of an interaction's fields. Storage, histories, imports and exports all follow it.
INTERACTION_FIELDS: dict[str, Literal["text", "number", "time"]] = {
    name: "time" if name == "timestamp" else "number" if float in get_args(hint) else "text"
    for name, hint in get_type_hints(InteractionRecord).items()
}

Interaction = Annotated[InteractionRecord, AfterValidator(_user_or_order)]
Item = Annotated[ItemRecord, AfterValidator(_check_names_distinct)]
InlineItem = Annotated[ItemDescription, AfterValidator(_check_names_distinct)]
ITEM: TypeAdapter[Any] = TypeAdapter(Item)
USER: TypeAdapter[Any] = TypeAdapter(User)
INTERACTION: TypeAdapter[Any] = TypeAdapter(Interaction)


def causes(error: ValidationError) -> list[tuple[str, str]]:
    """Each fault as its place in the input, such as `[3].features.brand`, and its cause."""
    found = []
    for fault in error.errors(include_url=False, include_input=False, include_context=False):
        steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in fault["loc"])
        place = "".join(steps).removesuffix(".[key]").removeprefix(".")
        cause = "is not a known field" if fault["type"] == "extra_forbidden" else fault["msg"]
        found.append((place, cause.removeprefix("Value error, ")))
    return found


def validate_record(adapter: TypeAdapter[Any], value: object) -> Any:
    """`value` in its checked form, or an InvalidInput that names the first fault."""
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        place, cause = causes(error)[0]
        raise InvalidInput(f"{place}: {cause}" if place else cause, place or None) from None


def merge_patch(target: object, patch: object) -> Any:
    """RFC 7386: objects merge, null removes, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value)
    return merged


def apply_patch(adapter: TypeAdapter[Any], record: Record, patch: object) -> Record:
    """`record` after a merge patch, validated."""
    if not isinstance(patch, dict):
        raise InvalidInput("a patch must be a JSON object")
    try:
        result: Record = validate_record(adapter, merge_patch(record, patch))
    except RecursionError:
        raise InvalidInput("the patch is nested too deeply") from None
    if result["id"] != record["id"]:
        raise InvalidInput("id: cannot be changed", "id")
    return result
