"""Decodes a query string to the value that a JSON body would hold.

A list repeats its parameter, and an object is written as JSON. FastAPI's own decoding has no objects.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote_to_bytes

from pydantic import TypeAdapter

from foldin.errors import InvalidInput
from foldin.service.http.parsing import parse_json

Schema = dict[str, Any]
Decode = Callable[[str, list[bytes]], object]

FLAGS = dict.fromkeys(b"true 1 yes on".split(), True) | dict.fromkeys(b"false 0 no off".split(), False)


def text_of(name: str, value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise InvalidInput(f"{name}: is not percent-encoded UTF-8", name) from None


def _only(name: str, values: list[bytes]) -> bytes:
    if len(values) > 1:
        raise InvalidInput(f"{name}: may be given only once", name)
    return values[0]


def _scalar(name: str, values: list[bytes]) -> object:
    return text_of(name, _only(name, values))


def _object(name: str, values: list[bytes]) -> object:
    return parse_json(_only(name, values), name)


def _list(name: str, values: list[bytes]) -> object:
    """A parameter with no value is the empty list."""
    return [] if values == [b""] else [text_of(name, value) for value in values]


def _objects(name: str, values: list[bytes]) -> object:
    """Each value is one object, or an array of them."""
    found = [parse_json(value, name) for value in values if value]
    return [member for value in found for member in (value if isinstance(value, list) else [value])]


def _flag_or_list(name: str, values: list[bytes]) -> object:
    flag = FLAGS.get(values[0].lower()) if len(values) == 1 else None
    return _list(name, values) if flag is None else flag


def options(schema: Schema) -> dict[str, Schema]:
    """What a field's schema allows besides null, by JSON type."""
    choices = schema.get("anyOf", [schema])
    return {choice.get("type", "object"): choice for choice in choices if choice.get("type") != "null"}


def is_json(schema: Schema) -> bool:
    kinds = options(schema)
    return "object" in kinds or ("array" in kinds and is_json(kinds["array"]["items"]))


def _decoder(schema: Schema) -> Decode:
    kinds = options(schema)
    if is_json(schema):
        return _objects if "array" in kinds else _object
    if "array" in kinds:
        return _flag_or_list if "boolean" in kinds else _list
    return _scalar


class QueryDecoder:
    """Decodes query strings for one model, or for none. Validation converts numbers and flags later."""

    def __init__(self, adapter: TypeAdapter[Any] | None) -> None:
        fields = adapter.json_schema()["properties"] if adapter else {}
        self._decoders = {name: _decoder(field) for name, field in fields.items()}

    def decode(self, query: bytes) -> dict[str, object]:
        sent = _split(query)
        if sent and not self._decoders:
            raise InvalidInput(f"{', '.join(sent)}: this route takes no query parameters", next(iter(sent)))
        return {name: self._decoders.get(name, _list)(name, values) for name, values in sent.items()}


def _split(query: bytes) -> dict[str, list[bytes]]:
    """Each name's values. `parse_qs` is too slow for rankings, and hides bytes that are not UTF-8."""
    found: dict[str, list[bytes]] = {}
    for pair in query.replace(b"+", b" ").split(b"&"):
        if pair:
            name, _, value = pair.partition(b"=")
            if b"%" in pair:
                name, value = unquote_to_bytes(name), unquote_to_bytes(value)
            found.setdefault(name.decode(errors="replace"), []).append(value)
    return found
