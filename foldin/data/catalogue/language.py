"""The filter language: from MongoDB's convention to a tree of conditions that can be hashed."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from foldin import limits
from foldin.errors import InvalidInput
from foldin.schemas.records import UNSTORABLE

ID_FIELD = "id"
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "$lt": operator.lt,
    "$lte": operator.le,
    "$gt": operator.gt,
    "$gte": operator.ge,
}
OPERATORS = "$eq, $ne, $in, $nin, $lt, $lte, $gt, $gte and $exists"

Value = str | bool | float | None


class Clause(NamedTuple):
    """Holds for an item if any one of its values of `field` passes."""

    operator: str  # "$in", "$exists" or one of COMPARISONS
    field: str
    operand: Any = None  # for "$in", a tuple of spellings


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


class Parser:
    """Reads the filters of one query, which share the limits on clauses and values."""

    def __init__(self) -> None:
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
            elif not name or len(name) > limits.NAME_LENGTH or UNSTORABLE.search(name):
                raise _refuse(here, f"a field's name must be text of 1 to {limits.NAME_LENGTH} characters")
            elif not isinstance(test, dict):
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

    def _test(self, field: str, name: str, operand: object, place: str) -> Condition:
        self._count(place)
        found: Condition
        if name in ("$eq", "$ne"):
            found = _among(field, [_value(operand, place)])
        elif name in ("$in", "$nin"):
            if not isinstance(operand, list):
                raise _refuse(place, "must be a list")
            self._values += len(operand)
            if self._values > limits.FILTER_VALUES:
                raise _refuse(place, f"a query's lists may hold {limits.FILTER_VALUES:,} values in all")
            found = _among(field, [_value(member, place) for member in operand])
        elif name in COMPARISONS:
            if not isinstance(operand, str | int | float):
                raise _refuse(place, "must be a number, a string or a boolean")
            if isinstance(operand, bool):
                return _among(field, [flag for flag in (False, True) if COMPARISONS[name](flag, operand)])
            return Clause(name, field, _value(operand, place))
        elif name == "$exists":
            if operand not in (True, False):
                raise _refuse(place, "must be true or false")
            return Clause(name, field) if operand else negate(Clause(name, field))
        elif name.startswith("$"):
            raise _refuse(place, f"is not a known operator; there are {OPERATORS}")
        else:
            raise _refuse(place, "is not an operator; to look inside an object, use a dotted path")
        return negate(found) if name in ("$ne", "$nin") else found


def _among(field: str, values: list[Value]) -> Condition:
    if field == ID_FIELD:  # an integer means its digits, as wherever an id is given
        values += [str(value) for value in values if type(value) is int]
    found = Clause("$in", field, tuple(map(spelling, values)))
    return Group("$or", (found, negate(Clause("$exists", field)))) if None in values else found
