"""Finds items and features by the starts of their words, whatever their case and accents.

It scans the arrays that a snapshot holds anyway, so the console costs no memory for an index.
"""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import helper, kernel
from foldin.arrays.ragged import Texts
from foldin.data.corpus import DELETED, Corpus
from foldin.snapshot import Snapshot

# Past this many matches the count stops, and the scan skips the rows that cannot reach the page.
COUNT_LIMIT = 1_000
FOLDED_LENGTH = 3  # The most characters that one character folds to.
SPACE, QUOTE, BACKSLASH, COLON, COMMA, LETTER_U = b' "\\:,u'
# Unicode does not decompose these, though people type them as plain letters and quotes.
PLAIN = str.maketrans("øłđħ\u0131\u2018\u2019\u201c\u201d\u2033", 'oldhi\'\'"""')
IN_WORD = np.array([chr(code).isalnum() for code in range(128)])
NESTING = np.array([(chr(code) in "[{") - (chr(code) in "]}") for code in range(128)])


class Spans(NamedTuple):
    """Text r is `data[starts[r]:stops[r]]`, in UTF-8."""

    data: Array
    starts: Array
    stops: Array

    @classmethod
    def of(cls, texts: Texts, rows: slice = slice(None)) -> "Spans":
        return cls(texts.data, texts.offsets[:-1][rows], texts.offsets[1:][rows])


class Matches(NamedTuple):
    rows: Array  # The best ones, in order.
    total: int  # How many there are. It stops at one more than COUNT_LIMIT.


def _fold(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character.translate(PLAIN)).casefold()
    return "".join(part for part in parts if not unicodedata.combining(part))[:FOLDED_LENGTH]


@cache
def _folding_table() -> Array:
    """Row c holds the characters that code point c folds to, padded with zeros."""
    folded = np.array([_fold(chr(code)) for code in range(2**16)], f"U{FOLDED_LENGTH}")
    return folded.view(np.int32).reshape(-1, FOLDED_LENGTH)


@helper
def _append_character(data: Array, at: int, folding: Array, out: Array, length: int) -> tuple[int, int]:
    """Fold the UTF-8 character at `at` onto `out[:length]`. Returns the next position and the new length."""
    code = np.int64(data[at])
    if code < 0x80:
        out[length] = folding[code, 0]
        return at + 1, length + 1
    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0xFF >> (size + 1)
    for step in range(1, size):
        code = code << 6 | data[at + step] & 0x3F
    if code >= len(folding):
        out[length] = code
        return at + size, length + 1
    for place in range(FOLDED_LENGTH):
        if folding[code, place]:
            out[length] = folding[code, place]
            length += 1
    return at + size, length


@helper
def _append_values(data: Array, at: int, stop: int, folding: Array, out: Array, length: int) -> int:
    """Fold a JSON object's values onto `out[:length]`. Nearly every item would match the fields' names."""
    depth, in_string, in_value = 0, False, False
    while at < stop:
        byte, folded = data[at], SPACE
        if byte == QUOTE:
            in_string = not in_string
        elif byte == BACKSLASH:
            # orjson escapes only quotes, backslashes and control characters, which separate words.
            escaped = data[at + 1]
            folded = escaped if escaped in (QUOTE, BACKSLASH) else SPACE
            at += 5 if escaped == LETTER_U else 1
        elif not in_string and (byte in (COLON, COMMA) or NESTING[byte]):
            depth += NESTING[byte]
            in_value = depth > 1 or byte == COLON
        elif in_value:
            at, length = _append_character(data, at, folding, out, length)
            continue
        if in_value:
            out[length] = folded
            length += 1
        at += 1
    return length


@helper
def _starts_a_word(text: Array, length: int, query: Array, first: int, stop: int) -> bool:
    """Whether `query[first:stop]` starts a word of `text[:length]`."""
    initial = query[first]
    # Scripts such as Chinese put no space between words, so only an ASCII word needs a boundary.
    needs_boundary = initial < len(IN_WORD) and IN_WORD[initial]
    for at in range(length - (stop - first) + 1):
        if text[at] != initial:
            continue
        if needs_boundary and at and text[at - 1] < len(IN_WORD) and IN_WORD[text[at - 1]]:
            continue
        same = 1
        while first + same < stop and text[at + same] == query[first + same]:
            same += 1
        if first + same == stop:
            return True
    return False


@kernel
def _best_matches(
    names: Spans, documents: Spans, folding: Array, query: Array, bounds: Array, ranks: Array, best: Array
) -> int:
    """Fill `best` with the rows of highest rank that match every word, and return how many rows match.

    Word w is `query[bounds[w]:bounds[w + 1]]`. A row of negative rank never matches.
    """
    longest = 0
    for row in range(ranks.size):
        size = names.stops[row] - names.starts[row] + documents.stops[row] - documents.starts[row]
        longest = max(longest, size)
    text = np.empty(FOLDED_LENGTH * longest, np.int32)
    total = 0
    for row in range(ranks.size):
        misses_page = total >= best.size and ranks[row] <= ranks[best[-1]]
        if ranks[row] < 0 or (misses_page and total > COUNT_LIMIT):
            continue
        at, length = names.starts[row], 0
        while at < names.stops[row]:
            at, length = _append_character(names.data, at, folding, text, length)
        length = _append_values(
            documents.data, documents.starts[row], documents.stops[row], folding, text, length
        )
        word = 0
        while word + 1 < bounds.size and _starts_a_word(text, length, query, bounds[word], bounds[word + 1]):
            word += 1
        if word + 1 < bounds.size:
            continue
        total += 1
        if not misses_page:
            place = min(total, best.size) - 1
            while place and ranks[best[place - 1]] < ranks[row]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = row
    return total


def _search(names: Spans, documents: Spans, query: str, ranks: Array, n: int) -> Matches:
    folding = _folding_table()
    words = "".join(_fold(letter) if ord(letter) < len(folding) else letter for letter in query).split()
    codes = np.array([ord(letter) for word in words for letter in word], np.int32)
    bounds = np.cumsum([0, *map(len, words)])
    best = np.empty(n, np.int32)
    total = _best_matches(names, documents, folding, codes, bounds, ranks, best)
    return Matches(best[:total], min(total, COUNT_LIMIT + 1))


def search_items(snapshot: Snapshot, query: str, n: int, rows: slice) -> Matches:
    """Of `rows`, the `n` items with most users whose id and values hold the start of each word."""
    corpus, stored = snapshot.corpus, snapshot.catalogue.documents
    documents = Spans(stored.indices, stored.starts[rows], stored.stops[rows])
    ranks = np.where(corpus.item_status[rows] == DELETED, np.int32(-1), corpus.histories.item_counts[rows])
    found = _search(Spans.of(corpus.item_ids, rows), documents, query, ranks, n)
    return found._replace(rows=found.rows + rows.start)


def search_features(corpus: Corpus, query: str, n: int) -> Matches:
    """The `n` commonest features whose name holds the start of each word. Users' features have no names."""
    names, counts = Spans.of(corpus.feature_names), corpus.feature_counts
    ranks = np.where((counts > 0) & (names.stops > names.starts), counts, np.int32(-1))
    return _search(names, names._replace(stops=names.starts), query, ranks, n)


def warm_up() -> None:
    search_features(Corpus(), "word", 1)
