"""The one way from a scored query and its rules to a page of items.

Through an index, a ranking is made in tiers of fixed depths, each from a shortlist of its own. No tier
depends on `n` or `offset`, so every page is cut from the same list.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldin.arrays import Array
from foldin.data.catalogue.language import EVERYTHING
from foldin.data.catalogue.selections import RowSet, Selection
from foldin.model import Query
from foldin.ranking.boosts import Boosts
from foldin.ranking.caps import Caps
from foldin.retrieval.picking import admitted, best_allowed, best_among
from foldin.retrieval.shortlists import NARROW, Shortlists
from foldin.snapshot import Snapshot

TIERS = (10, 40, 200, 1_000, 9_000)
GATHERED_SHARE = 1 / 3  # scoring more of the items one by one is slower than scanning them all


@dataclass(slots=True)
class PageSearch:
    """Gives one page."""

    snapshot: Snapshot
    subject: Query | None  # None ranks by popularity
    shortlists: Shortlists | None  # None ranks exactly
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
        tiers = TIERS if self.shortlists and self.subject and bands else ()
        # Past the tiers the order is exact, so it does not matter where it is cut.
        first = max(4 * needed, 256) if self.caps else needed
        overlooked: list[tuple[Array, Array]] = []
        floor = np.inf
        for step in itertools.count():
            exact = step >= len(tiers)
            depth = first << 2 * (step - len(tiers)) if exact else tiers[step]
            pool, complete = self._pool(bands, depth, exact)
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
            if complete and (len(rows) == len(pool) or len(rows) < depth):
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
        if self.candidates is not None or self.eligible.count <= NARROW:
            return None
        return self.boosts.bands(self.snapshot.catalogue, self.eligible) if self.boosts else [self.eligible]

    def _pool(self, bands: list[RowSet] | None, depth: int, exact: bool) -> tuple[Array, bool]:
        """Distinct rows among which are the next `depth` best, and whether they are all that is left."""
        if not bands:
            rows = self.eligible.rows if self.candidates is None else self.candidates
            return admitted(rows, self.eligible.mask, self.banned), True
        if len(bands) == 1:
            return self._best_of(bands[0], depth, exact)
        pools, completes = zip(*(self._best_of(band, depth, exact) for band in bands), strict=True)
        return np.concatenate(pools), all(completes)

    def _best_of(self, band: RowSet, depth: int, exact: bool) -> tuple[Array, bool]:
        subject, shortlists = self.subject, self.shortlists
        if shortlists and subject and not exact:
            filtered = band is not self.eligible or self.eligible.condition != EVERYTHING
            if (rows := shortlists.rows(subject, depth, band, self.banned, filtered)) is not None:
                return rows, False
        scanning = subject is None or self._scanned is not None
        if band.count <= (NARROW if scanning else max(NARROW, GATHERED_SHARE * len(band.mask))):
            return admitted(band.rows, band.mask, self.banned), True
        if self._scanned is None:
            self._scanned = self.snapshot.scorer.popularity if subject is None else subject.scan()
        allowed = band.mask
        if len(self.banned):
            allowed = allowed.copy()
            allowed[self.banned] = False
        rows, _ = best_allowed(allowed, self._scanned, self.snapshot.corpus.items.keys, depth)
        return rows, len(rows) < depth

    def _scores(self, rows: Array) -> Array:
        scores = self.subject.score(rows) if self.subject else self.snapshot.scorer.popularity[rows]
        return self.boosts.apply(rows, scores) if self.boosts else scores
