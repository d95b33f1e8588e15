"""The items worth scoring for a query. An index knows only part of a score, so it lists extra."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.data.catalogue.selections import RowSet
from foldin.index import Index
from foldin.model import Query
from foldin.retrieval.picking import admitted
from foldin.retrieval.sketches import query_point

TUNED_DEPTH = 10
TUNED_RECALL = 0.976  # above the promised 0.95, because a sample is noisy and later items go unmeasured
WIDTHS = (32, 40, 48, 58, 72, 88, 108, 132, 162, 200, 243, 364, 546, 820, 1_230, 1_845)
ITEM_RECALL = 0.97  # Similar items are tuned on twice as many queries, so they need less of a margin.
ITEM_EFFORTS = (0.125, 0.25, 0.5, 1.0)
VECTOR_SCALES = (1.0, 1.4, 0.7)
# The far end of a wider list seldom holds a winner, so it is searched with less and less effort.
FULL_EFFORT_WIDTH = 128
DISTANT_EXTRA = 96  # behind a filter or the first tier, scores lie closer together
GROWTH = 0.7  # a deeper tier needs proportionally fewer extra rows
MOST_SPARSE = 256
NARROW = 1_500  # scoring this many rows costs about as much as a filtered search of the index
SCORES_PER_LISTED_ROW = 8  # listing one row costs about as much as scoring this many
ROWS_READ_PER_SCORE = 20  # the index reads this many rows in the time that it takes to score one

TuningQuery = tuple[Query, Array, Array]  # a query, its banned rows and its true best


@dataclass
class Shortlists:
    """A width is the number of rows that are listed to find the best TUNED_DEPTH."""

    index: Index
    width: int = WIDTHS[0]
    # The width for a user among items that nobody has touched, where the content term counts most.
    cold_width: int = 820
    effort: float = 1.0  # for the first tier, which is all that most requests need
    # A factor on a user's vector, which stands in for the terms that the index lacks. It is above 1 if
    # they tend to agree with the vector rather than with the bias.
    vector_scale: float = 1.0

    def rows(self, query: Query, depth: int, band: RowSet, banned: Array, filtered: bool) -> Array | None:
        """Distinct rows of the band for a tier of this depth; None where scoring them all is quicker."""
        for_user, session = not query.for_item, query.subject.session
        # A filter that an item passes itself is likely to pass its close neighbours too.
        close = not filtered or for_user or (len(session) and band.mask[session[0]])
        width = self.width if close and depth == TUNED_DEPTH else self.width + DISTANT_EXTRA
        rows = self._listed(query, width, band, banned, depth)
        if filtered and for_user and rows is not None and self.cold_width > width:
            touched = np.count_nonzero(query.corpus.histories.item_counts[rows[:width]])
            if 2 * touched < width:
                return self._listed(query, self.cold_width, band, banned, depth)
        return rows

    def _listed(
        self, query: Query, width: int, band: RowSet, banned: Array, depth: int = TUNED_DEPTH
    ) -> Array | None:
        length = max(2 * depth, int(width * (depth / TUNED_DEPTH) ** GROWTH))
        effort = (self.effort if depth == TUNED_DEPTH else 1.0) * min(1, FULL_EFFORT_WIDTH / width)
        if band.count <= max(NARROW, SCORES_PER_LISTED_ROW * length):
            return None
        point = query_point(query, self.vector_scale)
        if not np.count_nonzero(point):  # a user known only by features that have no embeddings yet
            return None
        near = self.index.candidates(
            point, length, effort, band.mask, banned, ROWS_READ_PER_SCORE * band.count
        )
        if len(near) < length:
            return None
        sparse = query.sparse_candidates(min(length // 2, MOST_SPARSE), band.mask, banned)
        return admitted(np.concatenate((near, sparse)), band.mask, NO_ROWS)

    def tune_for_users(self, trials: Sequence[TuningQuery], band: RowSet) -> None:
        """The effort stays full, because sessions are searched this way too and the trials include none."""
        widths = [
            replace(self, vector_scale=vector_scale).least_width(trials, band)
            for vector_scale in VECTOR_SCALES
        ]
        self.width = min(widths)
        self.vector_scale = VECTOR_SCALES[widths.index(self.width)]

    def tune_for_items(self, trials: Sequence[TuningQuery], band: RowSet) -> None:
        """Reading the index costs far more than scoring a few more rows, so trade width for effort."""
        tried = [(replace(self, effort=e).least_width(trials, band, ITEM_RECALL), e) for e in ITEM_EFFORTS]
        # The last width may fall short of the recall. If every effort needs it, the full effort is best.
        enough = [(width, effort) for width, effort in tried if width < WIDTHS[-1]] or tried[-1:]
        # On Complete Journey, the time of a search grows with about these powers.
        self.width, self.effort = min(enough, key=lambda pair: pair[0] ** 0.7 * pair[1] ** 0.6)

    def least_width(self, trials: Iterable[TuningQuery], band: RowSet, recall: float = TUNED_RECALL) -> int:
        """The least of WIDTHS that finds enough of the true best."""
        missed, total = np.zeros(len(WIDTHS)), 0
        for query, banned, best in trials:
            total += len(best)
            least = query.score(best).min()  # an item that ties with the last of the best is as good
            for step, width in enumerate(WIDTHS):
                rows = self._listed(query, width, band, banned)
                if rows is None or (found := np.count_nonzero(query.score(rows) >= least)) >= len(best):
                    break
                missed[step] += len(best) - found
        enough = np.flatnonzero(missed <= (1 - recall) * total)
        return WIDTHS[enough[0] if len(enough) else -1]
