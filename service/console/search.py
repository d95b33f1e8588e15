"""Finding items and features by the starts of their words, in the arrays that a snapshot holds anyway."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import helper, kernel
from foldin.arrays.ragged import Texts
from foldin.data.corpus import DELETED, Corpus
from foldin.snapshot import Snapshot

QUOTE, COLON, BACKSLASH = b'":\\'
# For each byte: its ASCII lower case, and whether a word goes on after it.
LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)
IN_WORD = np.array([bytes([byte]).isalnum() for byte in range(256)])


class Spans(NamedTuple):
    """Text r is `data[starts[r]:stops[r]]`, in UTF-8."""

    data: Array
    starts: Array
    stops: Array

    @classmethod
    def of(cls, texts: Texts, rows: slice = slice(None)) -> "Spans":
        return cls(texts.data, texts.offsets[:-1][rows], texts.offsets[1:][rows])


@helper
def _in_key(data: Array, at: int, stop: int) -> bool:
    """Whether the JSON string around `at` names a field, which nearly every item would match."""
    while at < stop and data[at] != QUOTE:
        at += 2 if data[at] == BACKSLASH else 1
    return at + 1 < stop and bool(data[at + 1] == COLON)


@helper
def _holds(texts: Spans, row: int, spellings: Spans, spelling: int) -> bool:
    data, start, stop = texts.data, texts.starts[row], texts.stops[row]
    first = spellings.starts[spelling]
    length = spellings.stops[spelling] - first
    initial = spellings.data[first]
    for at in range(start, stop - length + 1):
        if LOWER[data[np.uint64(at)]] != initial:
            continue
        same = 1
        while same < length and LOWER[data[at + same]] == spellings.data[first + same]:
            same += 1
        inside_word = at > start and IN_WORD[initial] and IN_WORD[data[at - 1]]
        if same == length and not inside_word and not _in_key(data, at, stop):
            return True
    return False


@kernel
def _best_matches(
    names: Spans, documents: Spans, spellings: Spans, words: Array, ranks: Array, best: Array
) -> int:
    """Fill `best` with the top rows by rank that hold each word in some spelling. Returns how many.

    Word w is spelt in the ways `words[w]:words[w + 1]`. A row of negative rank is never taken.
    """
    count = 0
    for row in range(ranks.size):
        if ranks[row] < 0 or (count == best.size and ranks[row] <= ranks[best[count - 1]]):
            continue
        found = True
        for word in range(words.size - 1):
            found = False
            for spelling in range(words[word], words[word + 1]):
                found = found or _holds(names, row, spellings, spelling)
                found = found or _holds(documents, row, spellings, spelling)
            if not found:
                break
        if found:
            count = min(count + 1, best.size)
            at = count - 1
            while at and ranks[best[at - 1]] < ranks[row]:
                best[at] = best[at - 1]
                at -= 1
            best[at] = row
    return count


def _search(names: Spans, documents: Spans, query: str, ranks: Array, n: int) -> Array:
    spellings, words = Texts(), [0]
    for word in query.split():
        # The kernel folds ASCII alone, so other letters are tried in their usual cases.
        cases = (word, word.lower(), word.upper(), word.capitalize())
        spellings.extend(list({case.encode().lower().decode() for case in cases}))
        words.append(len(spellings))
    best = np.empty(n, np.int32)
    count = _best_matches(names, documents, Spans.of(spellings), np.array(words), ranks, best)
    return best[:count]


def search_items(snapshot: Snapshot, query: str, n: int, rows: slice) -> Array:
    """Of `rows`, the `n` items with most users whose id and values hold the start of each word."""
    corpus, shelves = snapshot.corpus, snapshot.catalogue.documents
    starts = shelves.starts[rows]
    documents = Spans(shelves.data, starts, starts + shelves.lengths[rows])
    ranks = np.where(corpus.item_status[rows] == DELETED, np.int32(-1), corpus.histories.item_counts[rows])
    found: Array = _search(Spans.of(corpus.item_ids, rows), documents, query, ranks, n) + rows.start
    return found


def search_features(corpus: Corpus, query: str, n: int) -> Array:
    """The `n` features of most items whose name holds the start of each word. Users' have no names."""
    names, counts = Spans.of(corpus.feature_names), corpus.feature_counts
    ranks = np.where((counts > 0) & (names.stops > names.starts), counts, np.int32(-1))
    return _search(names, names._replace(stops=names.starts), query, ranks, n)


def warm_up() -> None:
    search_features(Corpus(), "word", 1)
