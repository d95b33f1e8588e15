"""The filter language: from MongoDB's convention to a tree of conditions that can be hashed."""

import operator
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from foldin import limits
from foldin.errors import InvalidInput
from foldin.schemas.records import UNSTORABLE, epoch_seconds

ID_FIELD = "id"
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "$lt": operator.lt,
    "$lte": operator.le,
    "$gt": operator.gt,
    "$gte": operator.ge,
}
OPERATORS = "$eq, $ne, $in, $nin, $lt, $lte, $gt, $gte and $exists"
DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].{2,30})?")
SPAN = re.compile(r"([0-9]{1,7}(?:\.[0-9]{1,6})?)([mhd])")
UNIT_SECONDS = {"m": 60, "h": 3_600, "d": 86_400}

Value = str | bool | float | None
# Gives a field's values for the item that the ranking is about, or None if it is about no item.
ItemValues = Callable[[str], list[Value] | None]


class Moment(NamedTuple):
    """What `$ago` stands for. It compares with dates, and with numbers as epoch times."""

    seconds: float


class Clause(NamedTuple):
    """Holds for an item if any one of its values of `field` passes."""

    operator: str  # "$in", "$at" (which is "$in" for dates), "$exists" or one of COMPARISONS
    field: str
    operand: Any = None  # a tuple of spellings for "$in", and of epoch seconds for "$at"


class Group(NamedTuple):
    operator: str  # "$and", "$or" or "$nor"
    parts: tuple["Condition", ...]


Condition = Clause | Group
EVERYTHING = Group("$and", ())


def spelling(value: Value) -> str:
    """One text for values that are equal, and only for those: 1 is 1.0, but is neither true nor "1"."""
    if isinstance(value, str):
        return f'"{value}'
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def date_seconds(value: object) -> float | None:
    """The epoch seconds of an ISO 8601 date or time, which is in UTC unless it has an offset."""
    if isinstance(value, str) and DATE.fullmatch(value):
        with suppress(ValueError):
            return epoch_seconds(value)
    return None


def all_of(*parts: Condition) -> Condition:
    needed = tuple(part for part in parts if part != EVERYTHING)
    return needed[0] if len(needed) == 1 else Group("$and", needed)


def negate(part: Condition) -> Condition:
    return Group("$nor", (part,))


def clauses(condition: Condition) -> Iterator[Clause]:
    if isinstance(condition, Clause):
        yield condition
    else:
        for part in condition.parts:
            yield from clauses(part)


def _refuse(place: str, cause: str) -> InvalidInput:
    place = UNSTORABLE.sub("?", place)
    return InvalidInput(f"{place}: {cause}", place)


def _value(value: object, place: str) -> Value:
    if isinstance(value, str):
        if len(value) > limits.TEXT_LENGTH:
            raise _refuse(place, f"has {len(value):,} characters; the limit is {limits.TEXT_LENGTH:,}")
        if UNSTORABLE.search(value):
            raise _refuse(place, "holds a NUL or a lone surrogate, which is not text")
    elif isinstance(value, int | float):
        if not abs(value) <= limits.NUMBER:
            raise _refuse(place, f"must be a finite number within ±{limits.NUMBER:.3g}")
    elif value is not None:
        advice = "to match any of several, use $in" if isinstance(value, list) else "use a dotted path"
        raise _refuse(place, f"must be a string, a number, a boolean or null; {advice}")
    return value


def _moment(span: object, place: str) -> Moment:
    if not isinstance(span, str) or not (match := SPAN.fullmatch(span)):
        raise _refuse(place, 'must be a number of minutes, hours or days, such as "30m", "12h" or "7d"')
    seconds = float(match[1]) * UNIT_SECONDS[match[2]]
    # The clock is rounded, so that requests share one cached set for up to a minute.
    step = min(60, max(1, seconds // 1_000))
    return Moment(time.time() // step * step - seconds)


def _is_name(name: str) -> bool:
    return 0 < len(name) <= limits.NAME_LENGTH and not UNSTORABLE.search(name)


def _is_operand(value: object, name: str) -> bool:
    return isinstance(value, dict) and len(value) == 1 and name in value


class Parser:
    """Reads the filters of one query, which share the limits on clauses and values."""

    def __init__(self, item_values: ItemValues = lambda _: None) -> None:
        self._item_values = item_values
        self._clauses = self._values = 0

    def parse(self, filter: object, place: str = "filter", depth: int = 1) -> Condition:
        """`place` names the filter in errors."""
        if not isinstance(filter, dict):
            raise _refuse(place, 'must be an object, such as {"brand": "Acme"}')
        if depth > limits.FILTER_DEPTH:
            raise _refuse(place, f"is nested more than {limits.FILTER_DEPTH} deep")
        parts: list[Condition] = []
        for name, test in filter.items():
            here = f"{place}.{name[:80]}"
            if name in ("$and", "$or"):
                parts.append(self._group(name, test, here, depth))
            elif name.startswith("$"):
                raise _refuse(here, "is not an operator that goes here; use $and, $or or a field's name")
            elif not _is_name(name):
                raise _refuse(here, f"a field's name must be text of 1 to {limits.NAME_LENGTH} characters")
            elif not isinstance(test, dict) or _is_operand(test, "$item") or _is_operand(test, "$ago"):
                parts.append(self._test(name, "$eq", test, here))
            elif not test:
                raise _refuse(here, f"needs a value, or some of {OPERATORS}")
            else:
                parts += (self._test(name, key, value, f"{here}.{key[:80]}") for key, value in test.items())
        return parts[0] if len(parts) == 1 else all_of(*parts)

    def _count(self, place: str) -> None:
        self._clauses += 1
        if self._clauses > limits.FILTER_CLAUSES:
            raise _refuse(place, f"a query may hold {limits.FILTER_CLAUSES} clauses; $in counts as one")

    def _group(self, name: str, filters: object, place: str, depth: int) -> Condition:
        if not isinstance(filters, list) or not filters:
            raise _refuse(place, "must be a list of one or more filters")
        parts = []
        for at, filter in enumerate(filters):
            if not filter:  # it has no clause of its own to count
                self._count(place)
            parts.append(self.parse(filter, f"{place}[{at}]", depth + 1))
        return Group(name, tuple(parts))

    def _count_values(self, count: int, place: str) -> None:
        self._values += count
        if self._values > limits.FILTER_VALUES:
            raise _refuse(place, f"a query's lists may hold {limits.FILTER_VALUES:,} values in all")

    def _operand(self, operand: Any, place: str) -> list[Value]:
        """The values that an operand stands for. `$item` may give none, or several."""
        if _is_operand(operand, "$ago"):
            raise _refuse(place, "$ago goes with $lt, $lte, $gt or $gte")
        if not _is_operand(operand, "$item"):
            return [_value(operand, place)]
        name, place = operand["$item"], f"{place}.$item"
        if not isinstance(name, str) or not _is_name(name):
            raise _refuse(place, "must be a field's name")
        if (values := self._item_values(name)) is None:
            raise _refuse(place, "needs an item to refer to; give item_ids")
        self._count_values(len(values), place)
        return values

    def _comparison(self, field: str, name: str, operand: Any, place: str) -> Condition:
        if _is_operand(operand, "$ago"):
            return Clause(name, field, _moment(operand["$ago"], f"{place}.$ago"))
        if not isinstance(operand, str | int | float) and not _is_operand(operand, "$item"):
            raise _refuse(place, "must be a number, a string or a boolean")
        parts: list[Condition] = []
        for value in self._operand(operand, place):
            if parts:
                self._count(place)
            if isinstance(value, bool):
                flags: list[Value] = [flag for flag in (False, True) if COMPARISONS[name](flag, value)]
                parts.append(_among(field, flags))
            else:
                parts.append(Clause(name, field, value))
        return _any_of(parts or [_among(field, [])])

    def _test(self, field: str, name: str, operand: object, place: str) -> Condition:
        self._count(place)
        found: Condition
        if name in ("$eq", "$ne") or (name in ("$in", "$nin") and _is_operand(operand, "$item")):
            found = _among(field, self._operand(operand, place))
        elif name in ("$in", "$nin"):
            if not isinstance(operand, list):
                raise _refuse(place, "must be a list")
            self._count_values(len(operand), place)
            found = _among(field, [value for member in operand for value in self._operand(member, place)])
        elif name in COMPARISONS:
            return self._comparison(field, name, operand, place)
        elif name == "$exists":
            if operand not in (True, False):
                raise _refuse(place, "must be true or false")
            return Clause(name, field) if operand else negate(Clause(name, field))
        elif name.startswith("$"):
            raise _refuse(place, f"is not a known operator; there are {OPERATORS}")
        else:
            raise _refuse(place, "is not an operator; to look inside an object, use a dotted path")
        return negate(found) if name in ("$ne", "$nin") else found


def _any_of(parts: list[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else Group("$or", tuple(parts))


def _among(field: str, values: list[Value]) -> Condition:
    parts: list[Condition] = []
    if field == ID_FIELD:  # an integer means its digits, as wherever an id is given
        values = values + [str(value) for value in values if type(value) is int]
    elif dates := {value: seconds for value in values if (seconds := date_seconds(value)) is not None}:
        parts.append(Clause("$at", field, tuple(dates.values())))
        values = [value for value in values if value not in dates]
    if values or not parts:
        parts.append(Clause("$in", field, tuple(map(spelling, values))))
    if None in values:
        parts.append(negate(Clause("$exists", field)))
    return _any_of(parts)
