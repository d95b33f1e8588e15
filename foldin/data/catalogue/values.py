"""Each distinct pair of a field and a value has a code, and an item is a list of codes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from foldin import limits
from foldin.arrays import Array, append_rows, empty
from foldin.arrays.jit import kernel
from foldin.arrays.keys import Namespace
from foldin.arrays.keytable import MISSING, KeyTable
from foldin.arrays.ragged import Texts
from foldin.data.catalogue.language import COMPARISONS, Clause, Moment, Value, date_seconds, spelling
from foldin.data.changes import factorize
from foldin.schemas.records import FIRST_MICROSECONDS, FIRST_MILLISECONDS, FIRST_NANOSECONDS, Record

FIELDS = Namespace("field")
field_key = lru_cache(1_024)(FIELDS.key)  # A new filter needs its fields' keys several times.
VALUES = Namespace("value")
Pair = tuple[str, Value]
# The kinds of value. A date is text in ISO 8601, and null occurs only inside lists.
TEXT, DATE, NUMBER, BOOLEAN, NULL = range(5)
KIND_NAMES = ("text", "dates", "numbers", "booleans", "nulls")


def _nested_pairs(path: str, value: Any) -> Iterator[Pair]:
    if isinstance(value, list):
        for member in value:
            yield from _nested_pairs(path, member)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield path, key
            if member is not None and len(path) + len(key) < limits.NAME_LENGTH:  # or no filter can name it
                yield from _nested_pairs(f"{path}.{key}", member)
    else:
        yield path, value


def pairs_of(values: Record) -> list[Pair]:
    """A list gives its members. A map gives its keys, and its contents under dotted paths."""
    found: list[Pair] = []
    for pair in values.items():
        if isinstance(pair[1], list | dict):
            found += _nested_pairs(*pair)
        elif pair[1] is not None:
            found.append(pair)
    return found


def _split(number: float) -> tuple[float, int]:
    """The nearest float and the remainder. These pairs sort exactly, even for integers above 2**53."""
    return float(number), number - int(float(number)) if isinstance(number, int) else 0


def _classify(value: Value) -> tuple[int, float, int]:
    """The value's kind, and the number that it sorts by as `_split` gives it."""
    if isinstance(value, str):
        seconds = date_seconds(value)
        return (TEXT, np.nan, 0) if seconds is None else (DATE, seconds, 0)
    if value is None or isinstance(value, bool):
        return NULL if value is None else BOOLEAN, np.nan, 0
    return NUMBER, *_split(value)


def kinds_compared(clause: Clause) -> set[int]:
    """The kinds of value that the clause is meant for. It is empty if the clause suits every kind."""
    operand = clause.operand
    if clause.operator == "$in":
        by_first_letter = {'"': TEXT, "T": BOOLEAN, "F": BOOLEAN, "N": NULL}
        kinds = {by_first_letter.get(spelt[0], NUMBER) for spelt in operand}
        return set() if NULL in kinds else kinds
    if clause.operator == "$at":
        return {DATE}
    if isinstance(operand, Moment):
        return {DATE, NUMBER}
    if operand is None:
        return set()
    kind = _classify(operand)[0]
    return {TEXT, DATE} if kind == TEXT else {kind}  # a part of a date, such as "2026-03", compares as text


def threshold_of(clause: Clause, kind: int | None) -> float | None:
    """The number at which a comparison's result changes among values of one kind, if there is just one."""
    operand = clause.operand
    if clause.operator not in COMPARISONS:
        return None
    if kind == DATE and isinstance(operand, Moment | str):
        return operand.seconds if isinstance(operand, Moment) else date_seconds(operand)
    return float(operand) if kind == NUMBER and isinstance(operand, int | float) else None


def _as_seconds(numbers: Array) -> Array:
    """Epoch times in any unit, told apart by their size as an interaction's timestamp is."""
    units = np.searchsorted(
        (FIRST_MILLISECONDS, FIRST_MICROSECONDS, FIRST_NANOSECONDS), abs(numbers), "right"
    )
    seconds: Array = numbers / 1000.0**units
    return seconds


@kernel
def _compare_texts(offsets: Array, data: Array, rows: Array, other: Array, signs: Array) -> None:
    for at in range(rows.size):
        start = offsets[rows[at]]
        length = offsets[rows[at] + 1] - start
        sign = length - other.size
        for step in range(min(length, other.size)):
            if data[start + step] != other[step]:
                sign = np.int64(data[start + step]) - np.int64(other[step])
                break
        signs[at] = sign


def texts_passing(texts: Texts, rows: Array, clause: Clause) -> Array:
    """Which texts pass a comparison. They sort by their UTF-8 bytes, as in MongoDB."""
    signs = np.empty(len(rows), np.int32)
    other = np.frombuffer(bytearray(clause.operand.encode()), np.uint8)
    _compare_texts(texts.offsets, texts.data, rows, other, signs)
    passing: Array = COMPARISONS[clause.operator](signs, 0)
    return passing


@dataclass
class ValueTable:
    field_table: KeyTable = field(default_factory=KeyTable)
    table: KeyTable = field(default_factory=KeyTable)
    fields: Array = field(default_factory=empty(np.int32))  # each code's row in `field_table`
    kinds: Array = field(default_factory=empty(np.uint8))
    texts: Texts = field(default_factory=Texts)
    numbers: Array = field(default_factory=empty(np.float64))  # a date has its epoch seconds
    remainders: Array = field(default_factory=empty(np.int16))

    def field_row(self, name: str) -> int:
        """MISSING if no item ever had the field."""
        return self.field_table.row(field_key(name))

    def add(self, pairs: Sequence[Pair]) -> Array:
        """Each pair's code, made if need be."""
        # No name holds a NUL. Most values are strings, which are spelt here to save a call.
        spelt = [f'{name}\0"{v}' if type(v) is str else f"{name}\0{spelling(v)}" for name, v in pairs]
        distinct, places = factorize(spelt)
        codes, firsts = self.table.add(VALUES.keys(distinct))
        if len(firsts):
            examples = np.empty(len(distinct), np.int64)
            examples[places] = np.arange(len(places))
            self._describe([pairs[at] for at in examples[firsts].tolist()])
        found: Array = codes[places]
        return found

    def _describe(self, pairs: list[Pair]) -> None:
        names, places = factorize([name for name, _ in pairs])
        self.fields = append_rows(self.fields, self.field_table.add(FIELDS.keys(names))[0][places])
        self.texts.extend([value if isinstance(value, str) else "" for _, value in pairs])
        kinds, numbers, remainders = np.array([_classify(value) for _, value in pairs]).T
        self.kinds = append_rows(self.kinds, kinds)
        self.numbers = append_rows(self.numbers, numbers)
        self.remainders = append_rows(self.remainders, remainders)

    def listed(self, clause: Clause) -> Array:
        """The codes of the values that an `$in` lists. Values that no item has ever had are left out."""
        codes = self.table.find(VALUES.keys(f"{clause.field}\0{spelt}" for spelt in clause.operand))
        known: Array = codes[codes != MISSING]
        return known

    def passing(self, clause: Clause, codes: Array) -> Array:
        """Which of `codes`, all of the clause's field, pass it. Only values of one kind compare."""
        if clause.operator == "$exists":
            return np.ones(len(codes), np.bool_)
        if clause.operator == "$in":
            return np.isin(codes, self.listed(clause))
        kinds, numbers, operand = self.kinds[codes], self.numbers[codes], clause.operand
        if clause.operator == "$at":
            return np.isin(np.where(kinds == DATE, numbers, np.nan), operand)
        compare = COMPARISONS[clause.operator]
        if isinstance(operand, Moment):
            passing: Array = compare(np.where(kinds == DATE, numbers, _as_seconds(numbers)), operand.seconds)
        elif isinstance(operand, str):
            seconds = date_seconds(operand)
            timed = (kinds == DATE) & (seconds is not None)
            passing = timed & compare(numbers, seconds or 0)
            texts = np.flatnonzero((kinds <= DATE) & ~timed)
            passing[texts] = texts_passing(self.texts, codes[texts], clause)
        else:
            number, remainder = _split(operand)
            passing = compare(numbers, number)
            level = np.flatnonzero(numbers == number)
            passing[level] = compare(self.remainders[codes[level]], remainder)
            passing &= kinds == NUMBER
        return passing
