"""The one way from a scored query and its rules to a page of items.

Through an index, a ranking is made in tiers of fixed depths, each from a shortlist of its own. No tier
depends on `n` or `offset`, so every page is cut from the same list.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldin import deadline
from foldin.arrays import NO_ROWS, Array
from foldin.arrays.rowset import RowSet
from foldin.data.catalogue.language import EVERYTHING
from foldin.data.catalogue.selections import Selection
from foldin.ranking.rules.boosts import Boosts
from foldin.ranking.rules.caps import Caps
from foldin.ranking.rules.freshness import Penalties
from foldin.ranking.subjects.subject import Scores
from foldin.retrieval.picking import admitted, best_allowed, best_among
from foldin.retrieval.shortlists import NARROW
from foldin.snapshot import Snapshot

TIERS: tuple[int, ...] = (10, 40, 200, 1_000, 9_000)
MANY_VARIANTS = 0.25  # with this share of the items in groups, the first tier seldom fills a page
GATHERED_SHARE = 1 / 3  # scoring more of the items one by one is slower than scanning them all


@dataclass(slots=True)
class PageSearch:
    """Finds one page. It changes its own fields as it goes, so it cannot be used twice."""

    snapshot: Snapshot
    scores: Scores
    eligible: Selection
    banned: Array
    exact: bool = False
    candidates: Array | None = None
    penalties: Penalties | None = None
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
        """All eligible items in falling order, a few at first. The page reads only as far as it needs."""
        keys, bands = self.snapshot.corpus.items.keys, self._bands()
        tiers = TIERS if self.scores.has_shortlists and not self.exact and bands else ()
        if self.snapshot.catalogue.variant_count > MANY_VARIANTS * len(keys):
            tiers = tiers[1:]
        # Past the tiers the order is exact, so it does not matter where it is cut.
        first = max(4 * needed, 64) if self.caps else needed
        overlooked: list[tuple[Array, Array]] = []
        floor = np.inf
        for step in itertools.count():
            deadline.check()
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
            if self.caps and bands and (closed := self.caps.closed_items()) is not None:
                bands = [band - closed for band in bands]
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
            return admitted(rows, self.eligible, self.banned), True
        if len(bands) == 1 and not self.penalties:
            return self._best_of(bands[0], depth, exact, self.banned)
        # Penalties change the order within a band, so the items that have one are always scored.
        lowered = self.penalties.rows if self.penalties else NO_ROWS
        banned = np.concatenate((self.banned, lowered))
        pools, completes = zip(*(self._best_of(band, depth, exact, banned) for band in bands), strict=True)
        return admitted(np.concatenate((*pools, lowered)), self.eligible, self.banned), all(completes)

    def _best_of(self, band: RowSet, depth: int, exact: bool, banned: Array) -> tuple[Array, bool]:
        deadline.check()
        if not exact:
            filtered = band is not self.eligible or self.eligible.condition != EVERYTHING
            if (rows := self.scores.shortlist(depth, band, banned, filtered)) is not None:
                return rows, False
        scanned = self.scores.is_precomputed or self._scanned is not None
        if band.count <= (NARROW if scanned else max(NARROW, GATHERED_SHARE * band.size)):
            return admitted(band.rows, band, banned), True
        if self._scanned is None:
            self._scanned = self.scores.scan()
        keys = self.snapshot.corpus.items.keys
        rows = best_allowed(band, banned, self._scanned, keys, depth, self.scores.ceilings)
        return rows, len(rows) < depth

    def _scores(self, rows: Array) -> Array:
        scores = self.scores.score(rows)
        if self.penalties:
            scores = self.penalties.apply(rows, scores, self.scores.are_log_odds)
        return self.boosts.apply(rows, scores) if self.boosts else scores
