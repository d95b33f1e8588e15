"""Picking rows out of pools and scans. Of equal scores the lower key wins, which outlives any snapshot."""

from threading import local

import numpy as np

from foldin.arrays import NO_ROWS, Array, grow_to, heap
from foldin.arrays.jit import bare_kernel, helper, kernel

STRIDE = 64  # scores are compared with the worst kept this many at a time, in vector registers
_NO_MASK = np.zeros(0, np.bool_)


class _Scratch(local):
    marks: Array = np.zeros(0, np.bool_)  # by item; all false between calls


_scratch = _Scratch()


@kernel
def _admit(rows: Array, allowed: Array, banned: Array, marks: Array, admitted: Array) -> int:
    for row in banned:
        marks[row] = True
    count = 0
    for row in rows:
        if allowed[row] and not marks[row]:
            marks[row], admitted[count] = True, row
            count += 1
    for row in banned:
        marks[row] = False
    for at in range(count):
        marks[admitted[at]] = False
    return count


def admitted(rows: Array, allowed: Array, banned: Array) -> Array:
    """The distinct `rows` that the mask allows and that are not among the `banned` rows."""
    if len(marks := _scratch.marks) < len(allowed):
        marks = _scratch.marks = grow_to(marks, len(allowed))
    found = np.empty(len(rows), np.int32)
    return found[: _admit(rows, allowed, banned, marks, found)]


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


@bare_kernel
def _pick(scores: Array, rows: Array, allowed: Array, keys: Array, kept: Array, kept_scores: Array) -> int:
    """Fill `kept`, best first. Scores belong to `rows`; or, given a mask, to all rows. Returns how many."""
    context, worst = (scores, rows, keys), np.float32(-np.inf)
    for at in range(kept.size):
        kept[at] = -1
    for start in range(0, scores.size, STRIDE):
        if start + STRIDE <= allowed.size:
            contenders = np.int32(0)
            for step in range(STRIDE):
                place = np.uint64(start + step)
                contenders = np.int32(contenders + ((scores[place] >= worst) & allowed[place]))
            if contenders == 0:
                continue
        for at in range(start, min(start + STRIDE, scores.size)):
            if scores[at] >= worst and (allowed.size == 0 or allowed[at]) and _is_worse(kept[0], at, context):
                _replace_worst(kept, kept.size, at, context)
                worst = scores[kept[0]] if kept[0] >= 0 else worst
    _sort_best_first(kept, kept.size, context)
    count = 0
    while count < kept.size and kept[count] >= 0:
        kept_scores[count] = scores[kept[count]]
        kept[count] = rows[kept[count]] if rows.size else kept[count]
        count += 1
    return count


def _picked(scores: Array, rows: Array, allowed: Array, keys: Array, count: int) -> tuple[Array, Array]:
    count = min(count, len(scores))
    kept, kept_scores = np.empty(count, np.int32), np.empty(count, scores.dtype)
    if count and (found := _pick(scores, rows, allowed, keys, kept, kept_scores)) < count:
        return kept[:found], kept_scores[:found]
    return kept, kept_scores


def best_among(rows: Array, scores: Array, keys: Array, count: int) -> tuple[Array, Array]:
    """The `count` best of `rows`, which have these scores, in order."""
    return _picked(scores, rows, _NO_MASK, keys, count)


def best_allowed(allowed: Array, scores: Array, keys: Array, count: int) -> tuple[Array, Array]:
    """The `count` best rows that the mask allows, in order. Every row has a score."""
    return _picked(scores, NO_ROWS, allowed, keys, count)
