"""The items worth scoring for a query. An index knows only part of a score, so it lists extra."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from foldin.arrays import Array
from foldin.corpus import NO_ROWS
from foldin.index import Index
from foldin.ranking.picking import admitted
from foldin.ranking.sketches import query_point
from foldin.scoring import Query

TUNED_DEPTH = 10
TUNED_RECALL = 0.975  # above the promised 0.95, because a sample is noisy and later items go unmeasured
WIDTHS = (32, 48, 72, 108, 162, 243, 364, 546, 820)
DISTANT_EXTRA = 64  # behind a filter or the first tier, scores lie closer together
GROWTH = 0.7  # a deeper tier needs proportionally fewer extra rows
ROWS_READ_PER_SCORE = 20  # by the index, in the time that it takes to score one


@dataclass
class Shortlists:
    index: Index
    width: int = WIDTHS[0]  # the rows listed for an unfiltered tier of TUNED_DEPTH

    def length(self, query: Query, depth: int, filtered: Array | None) -> int:
        # A filter that an item passes itself is likely to pass its close neighbours too.
        own = query.parts.session if query.parts.content_share is not None else NO_ROWS
        if depth == TUNED_DEPTH and (filtered is None or (len(own) and filtered[own[0]])):
            return self.width
        return max(2 * depth, int((self.width + DISTANT_EXTRA) * (depth / TUNED_DEPTH) ** GROWTH))

    def rows(self, query: Query, length: int, allowed: Array, count: int, banned: Array) -> Array | None:
        """Distinct rows, from the `count` that are allowed; None where scoring all of those is quicker."""
        point = query_point(query)
        if not np.count_nonzero(point):  # a user known only by features that have no embeddings yet
            return None
        near = self.index.candidates(point, length, 1.0, allowed, banned, ROWS_READ_PER_SCORE * count)
        if len(near) < length:
            return None
        return admitted(
            np.concatenate((near, query.favoured(length // 2, allowed, banned))), allowed, NO_ROWS
        )

    def tune(self, trials: Iterable[tuple[Query, Array, Array]], allowed: Array) -> None:
        """Take the least width that finds enough. A trial is a query, its banned rows and its true best."""
        found = np.zeros((2, len(WIDTHS)))
        for query, banned, best in trials:
            # An item that ties with the last of the best is as good as that one.
            least = query.score(best).min()
            hits = 0
            for step, width in enumerate(WIDTHS):
                if hits < len(best):
                    rows = self.rows(query, width, allowed, len(allowed), banned)
                    hits = len(best) if rows is None else int((query.score(rows) >= least).sum())
                found[:, step] += min(hits, len(best)), len(best)
        enough = np.flatnonzero(found[0] >= TUNED_RECALL * found[1])
        self.width = WIDTHS[enough[0] if len(enough) else -1]
