"""From the bytes of a JSON body to a validated value."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from foldin import limits
from foldin.errors import InvalidInput, TooLarge
from foldin.schemas.records import causes

# Up to this size a body takes a millisecond or two, so it is handled on the event loop.
SMALL_BYTES = 32 * 2**10
FAULTS_NAMED = 10


def _check_marks(body: bytes, marks: str, most: int) -> None:
    """Counting punctuation is a cheap way to bound the number of values before they are parsed."""
    if sum(body.count(mark) for mark in marks.encode()) > most:
        raise TooLarge(
            f"the body holds more than {most:,} of the characters {' '.join(marks)}; send less at a time"
        )


def parse_json(body: bytes, field: str | None = None, *, batch: bool = False) -> Any:
    """The standard parser accepts NaN and lone surrogates, so validation can name the field that has one."""
    large = len(body) > SMALL_BYTES
    if large and batch:
        _check_marks(body, "[{", limits.BRACKETS_PER_BODY)
    elif large:
        _check_marks(body, "[{,", limits.MARKS_PER_QUERY)
    try:
        value = json.loads(body.decode().removeprefix("\ufeff"))
    except RecursionError:
        cause = "is nested too deeply"
    except UnicodeDecodeError as error:
        cause = f"is not UTF-8, at byte {error.start}"
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON: {error}"
    except ValueError:
        cause = "holds a number with thousands of digits"
    else:
        if large:
            _refuse_too_many(value)
        return value
    raise InvalidInput(f"{field}: {cause}" if field else f"the body {cause}", field)


def _refuse_too_many(value: object, place: str = "", depth: int = 3) -> None:
    """Validation would report every member of a huge object, at a great cost in memory."""
    if isinstance(value, dict):
        if len(value) > limits.VALUES_PER_RECORD:
            raise TooLarge(
                f"{place or 'the body'}: has {len(value):,} members; a record may hold "
                f"{limits.FIELDS_PER_RECORD:,} fields and {limits.VALUES_PER_RECORD:,} values",
                place or None,
            )
        for name, member in value.items() if depth else ():
            if isinstance(member, dict):
                _refuse_too_many(member, f"{place}.{name[:80]}".removeprefix("."), depth - 1)
    elif isinstance(value, list):
        for at, member in enumerate(value[: limits.BATCH_RECORDS]):
            if isinstance(member, dict):
                _refuse_too_many(member, f"[{at}]", depth - 1)


def validate(adapter: TypeAdapter[Any], value: object) -> Any:
    """Returns `value` in its validated form, or raises an InvalidInput that names its faults."""
    try:
        return adapter.validator.validate_python(value)
    except ValidationError as error:
        raise _refusal(error) from None


def _refusal(error: ValidationError) -> InvalidInput:
    faults = causes(error)[:FAULTS_NAMED]
    detail = "; ".join(f"{place}: {cause}" if place else cause for place, cause in faults)
    return InvalidInput(detail, faults[0][0] or None)


def refusal_of_request(errors: Sequence[Any]) -> InvalidInput:
    """FastAPI starts each fault's location with "body", "query" or "path", which callers do not need."""
    faults: list[InitErrorDetails] = [
        {"type": PydanticCustomError(fault["type"], fault["msg"]), "loc": fault["loc"][1:], "input": None}
        for fault in errors[:FAULTS_NAMED]
    ]
    return _refusal(ValidationError.from_exception_data("request", faults))
