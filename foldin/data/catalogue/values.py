"""Each distinct pair of a field and a value has a code, and an item is a list of codes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foldin import limits
from foldin.arrays import Array, appended, empty
from foldin.arrays.jit import kernel
from foldin.arrays.keys import Namespace
from foldin.arrays.keytable import MISSING, KeyTable
from foldin.arrays.ragged import Texts
from foldin.data.catalogue.language import COMPARISONS, Clause, Value, spelling
from foldin.data.changes import factorised
from foldin.schemas.records import Record

FIELDS = Namespace("field")
VALUES = Namespace("value")
Pair = tuple[str, Value]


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
    is_text: Array = field(default_factory=empty(np.bool_))
    texts: Texts = field(default_factory=Texts)
    numbers: Array = field(default_factory=empty(np.float64))  # NaN for all but numbers
    remainders: Array = field(default_factory=empty(np.int16))

    def field_row(self, name: str) -> int:
        """MISSING if no item ever had the field."""
        return self.field_table.row(FIELDS.key(name))

    def add(self, pairs: Sequence[Pair]) -> Array:
        """Each pair's code, made if need be."""
        # No name holds a NUL. Most values are strings, which are spelt here to save a call.
        spelt = [f'{name}\0"{v}' if type(v) is str else f"{name}\0{spelling(v)}" for name, v in pairs]
        distinct, places = factorised(spelt)
        codes, firsts = self.table.add(VALUES.keys(distinct))
        if len(firsts):
            examples = np.empty(len(distinct), np.int64)
            examples[places] = np.arange(len(places))
            self._describe([pairs[at] for at in examples[firsts].tolist()])
        found: Array = codes[places]
        return found

    def _describe(self, pairs: list[Pair]) -> None:
        names, places = factorised([name for name, _ in pairs])
        self.fields = appended(self.fields, self.field_table.add(FIELDS.keys(names))[0][places])
        self.is_text = appended(self.is_text, np.array([isinstance(value, str) for _, value in pairs]))
        self.texts.extend([value if isinstance(value, str) else "" for _, value in pairs])
        split = np.array(
            [(np.nan, 0) if v is None or isinstance(v, str | bool) else _split(v) for _, v in pairs]
        )
        self.numbers, self.remainders = (
            appended(self.numbers, split[:, 0]),
            appended(self.remainders, split[:, 1]),
        )

    def listed(self, clause: Clause) -> Array:
        """The codes of the values that an `$in` lists. Values that no item has ever had are left out."""
        codes = self.table.find(VALUES.keys(f"{clause.field}\0{spelt}" for spelt in clause.operand))
        known: Array = codes[codes != MISSING]
        return known

    def passing(self, clause: Clause, codes: Array) -> Array:
        """Which of `codes`, all of the clause's field, pass it. Only values of one kind compare."""
        passing: Array
        if clause.operator == "$exists":
            passing = np.ones(len(codes), np.bool_)
        elif clause.operator == "$in":
            passing = np.isin(codes, self.listed(clause))
        elif isinstance(clause.operand, str):
            passing = self.is_text[codes] & texts_passing(self.texts, codes, clause)
        else:
            compare, (number, remainder) = COMPARISONS[clause.operator], _split(clause.operand)
            numbers = self.numbers[codes]
            passing = compare(numbers, number)
            level = np.flatnonzero(numbers == number)
            passing[level] = compare(self.remainders[codes[level]], remainder)
        return passing
