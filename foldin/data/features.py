"""Turns a record into named, weighted features. Training and serving both use it."""

import html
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
FEWEST_PEOPLE = 5  # on each side of an edge between users' numbers
WORDS_PER_TEXT = 256
# Chinese and Japanese put no space between words, so each of their characters stands alone.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]{2,40}")
# No part can match past the next "<" and then fail, so the time is linear whatever the text. The standard
# library's parser takes quadratic time on some broken markup, and words are read on the serving loop.
MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)
      | <(script|style)(?:\s[^<>]*+)?>.*?(?:</\1\s*>|\Z)
      | <[/!?]?[a-z][\w:-]*+(?:[\s/](?:="[^"<]*+"|='[^'<]*+'|[^<>])*+)?>""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
ENTITY = re.compile(r"&#?\w{1,32};")


def _unescaped(text: str) -> str:
    return ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def words(text: str) -> list[str]:
    """The text's first distinct words, whatever their case. HTML's tags and entities are not words."""
    if "<" in text or "&" in text:
        text = _unescaped(MARKUP.sub(" ", _unescaped(text)))  # feeds often escape their markup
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
    """The lower edges of quantile buckets. A value that would fill a bucket gets one to itself."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) <= BUCKETS:
        return list(distinct.tolist())
    quantiles = np.quantile(numbers, np.arange(1, BUCKETS) / BUCKETS, method="lower")
    after_common = distinct[1:][counts[:-1] * BUCKETS >= len(numbers)]
    return list(np.union1d(quantiles, after_common).tolist())


def _roundest_between(low: float, high: float) -> float | None:
    """The number with the fewest digits that lies strictly between two others, if a float can hold one."""
    candidates = (float(f"{(low + high) / 2:.{digits}e}") for digits in range(17))
    return next((number for number in candidates if low < number < high), None)


def _anonymous_edges(numbers: list[float]) -> list[float]:
    """As `_edges`, but no edge is anyone's own number, because edges outlive a user who is erased."""
    ordered = np.sort(numbers)
    places = np.searchsorted(ordered, _edges(numbers))
    places = places[(places >= FEWEST_PEOPLE) & (places <= len(ordered) - FEWEST_PEOPLE)]
    edges = map(_roundest_between, ordered[places - 1].tolist(), ordered[places].tolist())
    return [edge for edge in edges if edge is not None]


@dataclass
class Encoder:
    """`edges` holds each numeric field's bucket edges, which a generation freezes."""

    edges: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def fit(cls, sample: Iterable[Record], *, personal: bool = False) -> "Encoder":
        """With edges that suit these records. `personal` says that they describe people."""
        numbers = defaultdict(list)
        for record in sample:
            for name, value in (record.get("features") or {}).items():
                if _is_number(value):
                    numbers[name].append(float(value))
        edges_of = _anonymous_edges if personal else _edges
        return cls({name: edges for name, seen in numbers.items() if (edges := edges_of(seen))})

    def bucket(self, name: str, number: float) -> str:
        if edges := self.edges.get(name):
            at = bisect_right(edges, number)
            return f"{label(edges[at - 1]) if at else ''}..{label(edges[at]) if at < len(edges) else ''}"
        # A field that is too rare, or newer than the generation, has no edges. Powers of two stand in.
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
