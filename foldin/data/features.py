"""Where a record becomes named, weighted features, for training and serving alike."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from foldin.schemas.records import Record

TEXT_FIELD = "text"
GROUP_FIELD = "group"
BUCKETS = 10
WORDS_PER_TEXT = 256
# Chinese and Japanese put no space between words, so each of their characters stands alone.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]{2,40}")


def words(text: str) -> list[str]:
    """The text's first distinct words, whatever their case."""
    found = WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return list(dict.fromkeys(found))[:WORDS_PER_TEXT]


def description(record: Record) -> list[object]:
    """The parts of a record that are learned from."""
    return [record.get(part) for part in ("features", TEXT_FIELD, GROUP_FIELD, "vector")]


def label(value: str | bool | float) -> str:
    if isinstance(value, str):
        return value
    return str(value).lower() if isinstance(value, bool) else str(value).removesuffix(".0")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _edges(numbers: list[float]) -> list[float]:
    """Lower edges of buckets that hold equal shares. A value as common as a whole bucket gets its own."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) <= BUCKETS:
        return list(distinct.tolist())
    quantiles = np.quantile(numbers, np.arange(1, BUCKETS) / BUCKETS, method="lower")
    after_common = distinct[1:][counts[:-1] * BUCKETS >= len(numbers)]
    return list(np.union1d(quantiles, after_common).tolist())


@dataclass
class Encoder:
    """`edges` holds each numeric field's bucket edges, which a generation freezes."""

    edges: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def fitted(cls, sample: Iterable[Record]) -> "Encoder":
        numbers = defaultdict(list)
        for record in sample:
            for name, value in (record.get("features") or {}).items():
                if _is_number(value):
                    numbers[name].append(float(value))
        return cls({name: _edges(seen) for name, seen in numbers.items()})

    def bucket(self, name: str, number: float) -> str:
        if edges := self.edges.get(name):
            at = bisect_right(edges, number)
            return f"{label(edges[at - 1]) if at else ''}..{label(edges[at]) if at < len(edges) else ''}"
        # A field that is newer than the generation has no edges yet: use powers of two.
        power = math.copysign(2.0 ** math.frexp(number)[1], number) if number else 0.0
        return "..".join(map(label, sorted((power / 2, power))))

    def encode(self, record: Record) -> dict[str, float]:
        """The record's features by their names, `field:value`."""
        found: dict[str, float] = {}
        for name, value in (record.get("features") or {}).items():
            if isinstance(value, str):
                found[f"{name}:{value}"] = 1.0
            elif isinstance(value, list):
                found.update((f"{name}:{label(member)}", 1.0) for member in value)
            elif isinstance(value, dict):
                found.update((f"{name}:{member}", weight) for member, weight in value.items() if weight)
            elif value is not None:
                found[f"{name}:{self.bucket(name, value) if _is_number(value) else label(value)}"] = 1.0
        if text := record.get("text"):
            found.update((f"{TEXT_FIELD}:{word}", 1.0) for word in words(text))
        if group := record.get("group"):
            found[f"{GROUP_FIELD}:{group}"] = 1.0
        return found
