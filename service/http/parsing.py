"""From the bytes of a JSON body to a validated value."""

import json
from typing import Any

from pydantic import TypeAdapter, ValidationError

from foldin import limits
from foldin.errors import InvalidInput, TooLarge
from foldin.schemas.records import causes

# Up to this size a body takes a millisecond or two, so it is handled on the event loop.
SMALL_BYTES = 32 * 2**10
FAULTS_NAMED = 10


def parsed(body: bytes, field: str | None = None) -> Any:
    """The standard parser keeps NaN, lone surrogates and huge integers, so that errors name the field."""
    large = len(body) > SMALL_BYTES
    if large and body.count(b"[") + body.count(b"{") > limits.BRACKETS_PER_BODY:
        raise TooLarge(f"the body holds more than {limits.BRACKETS_PER_BODY:,} brackets; send less at a time")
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


def checked(adapter: TypeAdapter[Any], value: object) -> Any:
    """`value` in its validated form, or an InvalidInput that names its faults."""
    try:
        return adapter.validator.validate_python(value)
    except ValidationError as error:
        faults = causes(error)[:FAULTS_NAMED]
    detail = "; ".join(f"{place}: {cause}" if place else cause for place, cause in faults)
    raise InvalidInput(detail, faults[0][0] or None)
