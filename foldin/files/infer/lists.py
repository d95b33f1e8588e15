"""Lists and objects within one cell, as JSON, Python, Postgres and shops write them."""

import ast
import csv
import re
import warnings
from typing import Any

import orjson

LIST_SEPARATORS = ("|", ";", ",")  # The first that a column has is its separator.
OBJECT = r"""(?s)^\{\s*(?:"[^"]*"|'[^']*')\s*:.*\}$"""
# A list in brackets. Text such as "[new] mug [blue]" is not one.
ARRAY = r"""(?s)^(?:\[\s*(?:["'{\[].*|[^\[\]]*)\]|\{(?:["'].*|[^{}]*)\}|\(["'].*["'],?\))$"""
QUOTED = r"""(?:'[^']*'|"[^"]*")"""
LABEL_KEYS = ("name", "title", "label", "value")


def _python_literal(cell: str) -> Any:
    # NumPy puts no commas between strings, and Python would join them into one.
    if re.fullmatch(rf"\[{QUOTED}(?:\s+{QUOTED})+\]", cell):
        return [member[1:-1] for member in re.findall(QUOTED, cell)]
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(cell)
    return orjson.loads(orjson.dumps(sorted(value) if isinstance(value, set) else value))


def parse_json(cell: str) -> Any:
    """Parse a list or an object. Raises ValueError."""
    try:
        return orjson.loads(cell)
    except orjson.JSONDecodeError:
        pass
    is_array = re.match(ARRAY, cell) and not re.match(OBJECT, cell)
    if is_array and not re.match(r"""\[\s*["'{\[]|\{'|\(""", cell):  # as in Postgres's {red,"navy blue"}
        members = next(csv.reader([cell[1:-1].replace("\n", " ")], escapechar="\\", skipinitialspace=True))
        return [member.strip() for member in members if member.strip() not in ("", "NULL")]
    try:
        if isinstance(value := _python_literal(cell), list | dict):
            return value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    raise ValueError("is not valid JSON")


def parse_list(cell: str, separator: str) -> Any:
    """A backslash before the separator makes it part of a member, as in WooCommerce's exports."""
    if re.match(ARRAY, cell):
        return parse_json(cell)
    parts = re.split(rf"(?<!\\){re.escape(separator)}", cell)
    return [member for part in parts if (member := part.replace("\\" + separator, separator).strip())]


def labels(value: Any) -> Any:
    """Reduce a list of objects such as `{"id": 7, "name": "Drama"}` to their names."""
    if not isinstance(value, list):
        return value
    return [
        next((member[key] for key in LABEL_KEYS if key in member), member)
        if isinstance(member, dict)
        else member
        for member in value
    ]
