"""Picking rows out of pools and scans. Of equal scores the lower key wins, which outlives any snapshot."""

from threading import local

import numpy as np

from foldin.arrays import NO_ROWS, Array, grown
from foldin.arrays.jit import helper, kernel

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
        marks = _scratch.marks = grown(marks, len(allowed))
    found = np.empty(len(rows), np.int32)
    return found[: _admit(rows, allowed, banned, marks, found)]


@helper
def _trails(score: float, row: int, other_score: float, other_row: int, keys: Array) -> bool:
    if score != other_score:
        return score < other_score
    return other_row >= 0 and (row < 0 or keys[row] > keys[other_row])


@helper
def _sink(rows: Array, scores: Array, size: int, row: int, score: float, keys: Array) -> None:
    """Put an entry in place of the root of a heap, which is its worst."""
    at, child = 0, 1
    while child < size:
        if child + 1 < size and _trails(scores[child + 1], rows[child + 1], scores[child], rows[child], keys):
            child += 1
        if not _trails(scores[child], rows[child], score, row, keys):
            break
        rows[at], scores[at] = rows[child], scores[child]
        at, child = child, 2 * child + 1
    rows[at], scores[at] = row, score


@kernel
def _pick(scores: Array, rows: Array, allowed: Array, keys: Array, kept: Array, kept_scores: Array) -> int:
    """Fill `kept`, best first. Scores belong to `rows`; or, given a mask, to all rows. Returns how many."""
    for at in range(kept.size):
        kept[at], kept_scores[at] = -1, -np.inf
    for start in range(0, scores.size, STRIDE):
        if start + STRIDE <= allowed.size:
            contenders, worst = np.int32(0), kept_scores[0]
            for step in range(STRIDE):
                place = np.uint64(start + step)
                contenders = np.int32(contenders + ((scores[place] >= worst) & allowed[place]))
            if contenders == 0:
                continue
        for at in range(start, min(start + STRIDE, scores.size)):
            if scores[at] >= kept_scores[0] and (allowed.size == 0 or allowed[at]):
                row = at if allowed.size else rows[at]
                if _trails(kept_scores[0], kept[0], scores[at], row, keys):
                    _sink(kept, kept_scores, kept.size, row, scores[at], keys)
    count = 0
    for last in range(kept.size - 1, -1, -1):
        row, score = kept[last], kept_scores[last]
        worst_row, worst_score = kept[0], kept_scores[0]
        _sink(kept, kept_scores, last, row, score, keys)
        kept[last], kept_scores[last] = worst_row, worst_score
        count += worst_row >= 0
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
