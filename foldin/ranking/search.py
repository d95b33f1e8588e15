"""The one way from a scored query and its rules to a page of items.

Through an index, a ranking is made in tiers of fixed depths, each from a shortlist of its own. No tier
depends on `n` or `offset`, so every page is cut from the same list.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from foldin.arrays import Array
from foldin.catalogue.selections import RowSet, Selection
from foldin.corpus import NO_ROWS
from foldin.index import Index
from foldin.ranking.boosts import Boosts
from foldin.ranking.caps import Caps
from foldin.ranking.picking import admitted, best_allowed, best_among
from foldin.snapshot import Snapshot

TIERS = (10, 40, 200, 1_000, 9_000)
NARROW = 1_500  # scoring this many rows costs about as much as a filtered search of the index
ROWS_READ_PER_SCORE = 20  # by the index, in the time that it takes to score one
GATHERED_SHARE = 1 / 3  # scoring more of the items one by one is slower than scanning them all


class Subject(Protocol):
    """What items are scored against. An item has one score, however it is asked for."""

    @property
    def vector(self) -> Array: ...
    def favoured(self, count: int, allowed: Array, banned_rows: Array) -> Array: ...
    def score(self, rows: Array) -> Array: ...
    def scan(self) -> Array: ...


@dataclass
class Popularity:
    """The subject of a query that tells the model nothing."""

    scores: Array

    @property
    def vector(self) -> Array:
        return self.scores[:0]

    def favoured(self, count: int, allowed: Array, banned_rows: Array) -> Array:
        return NO_ROWS

    def score(self, rows: Array) -> Array:
        scores: Array = self.scores[rows]
        return scores

    def scan(self) -> Array:
        return self.scores


def shortlist_length(depth: int) -> int:
    """Longer than the tier, because the index knows only part of the score."""
    return 2 * depth + 12


@dataclass(slots=True)
class Search:
    snapshot: Snapshot
    subject: Subject
    index: Index | None
    eligible: Selection
    banned: Array
    candidates: Array | None = None
    boosts: Boosts | None = None
    caps: Caps | None = None
    _scanned: Array | None = None

    def page(self, offset: int, n: int) -> tuple[Array, Array]:
        """Rows and their scores, best first."""
        needed = offset + n
        taken: list[tuple[Array, Array]] = []
        for rows, scores in self._batches(needed):
            if self.caps:
                kept = self.caps.keep(rows, needed)
                rows, scores = rows[kept], scores[kept]
            taken.append((rows, scores))
            if (needed := needed - len(rows)) <= 0:
                break
        if len(taken) == 1:
            return rows[offset : offset + n], scores[offset : offset + n]
        rows, scores = (np.concatenate(column)[offset : offset + n] for column in zip(*taken, strict=True))
        order = np.argsort(-scores, kind="stable")  # moves only the overlooked
        return rows[order], scores[order]

    def _batches(self, needed: int) -> Iterator[tuple[Array, Array]]:
        """All eligible items in falling order, a few at first. Drawn on only as far as the page needs."""
        keys, bands = self.snapshot.corpus.items.keys, self._bands()
        tiers = TIERS if self.index is not None and bands and self.eligible.count > NARROW else ()
        # Past the tiers the order is exact, so it does not matter where it is cut.
        first = max(4 * needed, 256) if self.caps else needed
        overlooked: list[tuple[Array, Array]] = []
        floor = np.inf
        for step in itertools.count():
            exact = step >= len(tiers)
            depth = first << 2 * (step - len(tiers)) if exact else tiers[step]
            pool, complete = self._pool(bands, depth, None if exact else self.index)
            pool_scores = self._scores(pool)
            # What an earlier tier missed would break the order now, so it goes to the very end.
            if step and (above := pool_scores > floor).any():
                overlooked.append((pool[above], pool_scores[above]))
                self.banned = np.concatenate((self.banned, pool[above]))
                if exact:
                    continue
                pool, pool_scores = pool[~above], pool_scores[~above]
            rows, scores = best_among(pool, pool_scores, keys, depth)
            yield rows, scores
            if complete and len(rows) == len(pool):
                break
            floor = scores[-1] if len(scores) else floor
            self.banned = np.concatenate((self.banned, rows))
            if self.caps and bands and (still_open := self.caps.open_items()) is not None:
                bands = [RowSet(band.mask & still_open) for band in bands]
        if overlooked:
            rows, scores = map(np.concatenate, zip(*overlooked, strict=True))
            yield best_among(rows, scores, keys, len(rows))

    def _bands(self) -> list[RowSet] | None:
        """Sets of items within which boosts change no order; None to score every item that may be ranked."""
        if self.candidates is not None:
            return None
        if self.boosts is None:
            return [self.eligible]
        return (
            self.boosts.bands(self.snapshot.catalogue, self.eligible)
            if self.eligible.count > NARROW
            else None
        )

    def _pool(self, bands: list[RowSet] | None, depth: int, index: Index | None) -> tuple[Array, bool]:
        """Rows among which are the next `depth` best, and whether they are all that is left."""
        if not bands:
            rows, complete = self.eligible.rows if self.candidates is None else self.candidates, True
        elif len(bands) == 1:
            rows, complete = self._shortlist(bands[0], depth, index)
        else:
            lists, completes = zip(*(self._shortlist(band, depth, index) for band in bands), strict=True)
            rows, complete = np.concatenate(lists), all(completes)
        return admitted(rows, self.eligible.mask, self.banned), complete

    def _shortlist(self, band: RowSet, depth: int, index: Index | None) -> tuple[Array, bool]:
        length = shortlist_length(depth)
        if band.count <= max(NARROW, 8 * length if index is not None else 0):
            return band.rows, True
        if index is not None:
            budget = ROWS_READ_PER_SCORE * band.count
            rows = index.candidates(self.subject.vector, length, 1.0, band.mask, self.banned, budget)
            if len(rows) == length:
                return np.concatenate((rows, self.subject.favoured(length, band.mask, self.banned))), False
        if self._scanned is None:
            gathered = self.eligible.count if index is None else band.count
            if gathered < GATHERED_SHARE * len(band.mask) and not isinstance(self.subject, Popularity):
                return band.rows, True
            self._scanned = self.subject.scan()
        allowed = band.mask
        if len(self.banned):
            allowed = allowed.copy()
            allowed[self.banned] = False
        rows, _ = best_allowed(allowed, self._scanned, self.snapshot.corpus.items.keys, depth)
        return rows, len(rows) < depth

    def _scores(self, rows: Array) -> Array:
        scores = self.subject.score(rows) if self._scanned is None else self._scanned[rows]
        return self.boosts.applied(rows, scores) if self.boosts else scores
