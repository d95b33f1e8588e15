"""The items worth scoring for a query. An index knows only part of a score, so it lists extra."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from foldin.arrays import Array
from foldin.arrays.rowset import RowSet
from foldin.index import Index
from foldin.index.trees import NO_CUTOFF
from foldin.model import Query
from foldin.retrieval.sketches import query_point

TUNED_DEPTH = 10
TUNED_RECALL = 0.976  # above the promised 0.95, because a sample is noisy and later items go unmeasured
WIDTHS = (22, 26, 32, 40, 48, 58, 72, 88, 108, 132, 162, 200, 243, 364, 546, 820, 1_230, 1_845)
ITEM_RECALL = 0.97  # Similar items are tuned on twice as many queries, so they need less of a margin.
EFFORTS = (1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0)
VECTOR_SCALES = (1.0, 1.4, 0.7)
MARGINS = 0.05 * 1.3 ** np.arange(14)
MARGIN_LOSS = 0.002  # the share of the true best that a margin may cut off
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
    effort: float = 1.0  # for the first tier of a plain query, which is like those that it was tuned on
    # A factor on a user's vector, which stands in for the terms that the index lacks. It is above 1 if
    # they tend to agree with the vector rather than with the bias.
    vector_scale: float = 1.0
    # The index misjudges the similarity of two items by at most about this, times the content term's share.
    # A list ends early where its scores have fallen so far. Zero stands for no such limit.
    margin: float = 0.0

    def rows(self, query: Query, depth: int, band: RowSet, banned: Array, filtered: bool) -> Array | None:
        """Distinct rows of the band for a tier of this depth; None where scoring them all is quicker."""
        for_user, session = not query.for_item, query.subject.session
        # A filter that an item passes itself is likely to pass its close neighbours too.
        close = not filtered or for_user or (len(session) and session.item(0) in band)
        width = self.width if close and depth == TUNED_DEPTH else self.width + DISTANT_EXTRA
        plain = depth == TUNED_DEPTH and not filtered and not (for_user and query.session_length)
        rows = self._listed(query, width, self.effort if plain else 1.0, band, banned, depth)
        if filtered and for_user and rows is not None and self.cold_width > width:
            touched = np.count_nonzero(query.corpus.histories.item_counts[rows[:width]])
            if 2 * touched < width:
                return self._listed(query, self.cold_width, 1.0, band, banned, depth)
        return rows

    def _listed(
        self, query: Query, width: int, effort: float, band: RowSet, banned: Array, depth: int = TUNED_DEPTH
    ) -> Array | None:
        length = (
            width if depth == TUNED_DEPTH else max(2 * depth, int(width * (depth / TUNED_DEPTH) ** GROWTH))
        )
        if (count := band.count) <= NARROW or count <= SCORES_PER_LISTED_ROW * length:
            return None
        point = query_point(query, self.vector_scale)
        if not np.count_nonzero(point):  # a user known only by features that have no embeddings yet
            return None
        if width > FULL_EFFORT_WIDTH:
            effort *= FULL_EFFORT_WIDTH / width
        share = query.subject.content_share
        cutoff = (depth, self.margin * share) if self.margin and share else NO_CUTOFF
        near = self.index.candidates(point, length, effort, band, banned, ROWS_READ_PER_SCORE * count, cutoff)
        if len(near) < depth:
            return None
        return query.with_sparse_candidates(near, min(length // 2, MOST_SPARSE), band, banned)

    def tune_for_users(self, trials: Sequence[TuningQuery], band: RowSet) -> None:
        widths = [replace(self, vector_scale=scale).least_width(trials, band) for scale in VECTOR_SCALES]
        self.vector_scale = VECTOR_SCALES[widths.index(min(widths))]
        self._tune_effort(trials, band, TUNED_RECALL)

    def tune_for_items(self, trials: Sequence[TuningQuery], band: RowSet) -> None:
        self._tune_effort(trials, band, ITEM_RECALL)

        def missed(margin: float) -> int:
            cut = replace(self, margin=margin)
            return sum(cut._missed(trial, self.width, band) for trial in trials)

        allowed = missed(0.0) + MARGIN_LOSS * TUNED_DEPTH * len(trials)
        # The step after the first that passes is taken, because filtered queries go unmeasured.
        step = bisect_left(MARGINS, True, key=lambda margin: missed(margin) <= allowed) + 1
        self.margin = float(MARGINS[step]) if step < len(MARGINS) else 0.0

    def _tune_effort(self, trials: Sequence[TuningQuery], band: RowSet, recall: float) -> None:
        """Trade the width for the effort."""
        tried = [(replace(self, effort=e).least_width(trials, band, recall), e) for e in EFFORTS]
        # The last width may fall short of the recall. If every effort needs it, the full effort is best.
        enough = [(width, effort) for width, effort in tried if width < WIDTHS[-1]] or tried[-1:]
        # On Complete Journey, the time of a search grows with about these powers.
        self.width, self.effort = min(enough, key=lambda pair: pair[0] ** 0.7 * pair[1] ** 0.3)

    def _missed(self, trial: TuningQuery, width: int, band: RowSet) -> int:
        """How many of the true best a list lacks. An item that ties with the last of them is as good."""
        query, banned, best = trial
        if (rows := self._listed(query, width, self.effort, band, banned)) is None:
            return 0
        return max(len(best) - int(np.count_nonzero(query.score(rows) >= query.score(best).min())), 0)

    def least_width(self, trials: Iterable[TuningQuery], band: RowSet, recall: float = TUNED_RECALL) -> int:
        """The least of WIDTHS that finds enough of the true best."""
        unsolved = list(trials)
        allowed = (1 - recall) * sum(len(best) for _, _, best in unsolved)
        for width in WIDTHS:
            missed = [self._missed(trial, width, band) for trial in unsolved]
            if sum(missed) <= allowed:
                break
            unsolved = list(compress(unsolved, missed))
        return width
