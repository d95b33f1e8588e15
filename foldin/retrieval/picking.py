"""Picking rows out of pools and scans. Of equal scores the lower key wins, which outlives any snapshot."""

from threading import local

import numpy as np

from foldin.arrays import NO_ROWS, Array, grow_to, heap
from foldin.arrays.jit import bare_kernel, helper
from foldin.arrays.rowset import WORD, RowSet, drop, has, put
from foldin.arrays.simd import lowest_one

RUN = 16 * WORD  # rows that share a ceiling
_NO_BITS, _NO_CEILINGS = np.zeros(0, np.int64), np.zeros(0, np.float32)


class _Scratch(local):
    marks: Array = _NO_BITS  # a bit for each item; all clear between calls


_scratch = _Scratch()


class Ceilings:
    """An upper bound for each run of rows in a column of scores, so that a scan can skip most runs."""

    def __init__(self) -> None:
        self.bounds, self._rows = _NO_CEILINGS, 0

    def follow(self, scores: Array, changed: Array) -> None:
        """Take in the scores of new rows and of these changed ones. A bound never falls."""
        if self._rows < len(scores):
            known, self._rows = self._rows // RUN, len(scores)
            self.bounds = grow_to(self.bounds, -(-len(scores) // RUN))
            self.bounds[known:] = np.maximum.reduceat(scores, np.arange(known * RUN, len(scores), RUN))
        np.maximum.at(self.bounds, changed // RUN, scores[changed])


@bare_kernel
def _admit(rows: Array, allowed: Array, banned: Array, marks: Array, admitted: Array) -> int:
    for row in banned:
        put(marks, row)
    count = 0
    for row in rows:
        if has(allowed, row) and not has(marks, row):
            put(marks, row)
            admitted[count] = row
            count += 1
    for row in banned:
        drop(marks, row)
    for at in range(count):
        drop(marks, admitted[at])
    return count


def _marks(size: int) -> Array:
    if len(marks := _scratch.marks) <= size // WORD:
        marks = _scratch.marks = grow_to(marks, size // WORD + 1)
    return marks


def admitted(rows: Array, allowed: RowSet, banned: Array) -> Array:
    """The distinct `rows` that are allowed and are not among the `banned` rows."""
    found = np.empty(len(rows), np.int32)
    return found[: _admit(rows, allowed.bits, banned, _marks(allowed.size), found)]


@helper
def _is_worse(at: int, other: int, context: tuple[Array, Array, Array]) -> bool:
    """Compares two positions in the scores. A negative one is an empty place in the heap."""
    scores, rows, keys = context
    if at < 0 or other < 0:
        return other >= 0
    if scores[at] != scores[other]:
        return bool(scores[at] < scores[other])
    return bool(keys[rows[at]] > keys[rows[other]] if rows.size else keys[at] > keys[other])


_replace_worst, _sort_best_first = heap.ordered_by(_is_worse)


@helper
def _offer(at: int, context: tuple[Array, Array, Array], kept: Array, worst: heap.Number) -> heap.Number:
    """Keep a position in the scores if it is among the best so far. Returns the score to reach now."""
    if context[0][at] >= worst and _is_worse(kept[0], at, context):
        _replace_worst(kept, kept.size, at, context)
        return context[0][kept[0]] if kept[0] >= 0 else worst
    return worst


@helper
def _write_best(context: tuple[Array, Array, Array], kept: Array, kept_scores: Array) -> int:
    scores, rows, _ = context
    _sort_best_first(kept, kept.size, context)
    count = 0
    while count < kept.size and kept[count] >= 0:
        kept_scores[count] = scores[kept[count]]
        kept[count] = rows[kept[count]] if rows.size else kept[count]
        count += 1
    return count


@bare_kernel
def _pick_among(scores: Array, rows: Array, keys: Array, kept: Array, kept_scores: Array) -> int:
    context, worst = (scores, rows, keys), np.float32(-np.inf)
    for at in range(kept.size):
        kept[at] = -1
    for at in range(scores.size):
        worst = _offer(at, context, kept, worst)
    return _write_best(context, kept, kept_scores)


@bare_kernel
def _pick_allowed(
    context: tuple[Array, Array, Array],
    rules: tuple[Array, Array, Array],
    ceilings: Array,
    kept: Array,
    kept_scores: Array,
) -> int:
    (allowed, banned, marks), scores, worst = rules, context[0], np.float32(-np.inf)
    for row in banned:
        put(marks, row)
    for at in range(kept.size):
        kept[at] = -1
    for run in range(0, scores.size, RUN):
        if ceilings.size and ceilings[run // RUN] < worst:
            continue
        for start in range(run, min(run + RUN, scores.size), WORD):
            word = allowed[start // WORD] & ~marks[start // WORD]
            if word and start + WORD <= scores.size:  # This test runs in vector registers, and most fail it.
                contenders = np.int32(0)
                for step in range(WORD):
                    contenders = np.int32(contenders + (scores[np.uint64(start + step)] >= worst))
                word *= contenders != 0
            while word:
                worst, word = _offer(start + lowest_one(word), context, kept, worst), word & (word - 1)
    for row in banned:
        drop(marks, row)
    return _write_best(context, kept, kept_scores)


def best_among(rows: Array, scores: Array, keys: Array, count: int) -> tuple[Array, Array]:
    """The `count` best of `rows`, which have these scores, in order."""
    count = min(count, len(scores))
    kept, kept_scores = np.empty(count, np.int32), np.empty(count, scores.dtype)
    if count and (found := _pick_among(scores, rows, keys, kept, kept_scores)) < count:
        return kept[:found], kept_scores[:found]
    return kept, kept_scores


def best_allowed(
    allowed: RowSet, banned: Array, scores: Array, keys: Array, count: int, ceilings: Ceilings | None = None
) -> Array:
    """The `count` best rows that are allowed and not banned, in order. Every row has a score."""
    count, rules = min(count, len(scores)), (allowed.bits, banned, _marks(allowed.size))
    kept, bounds = np.empty(count, np.int32), _NO_CEILINGS if ceilings is None else ceilings.bounds
    if count:
        count = _pick_allowed((scores, NO_ROWS, keys), rules, bounds, kept, np.empty(count, scores.dtype))
    return kept[:count]
