"""The two indexes over the items' vectors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldin.arrays import Array
from foldin.arrays.keytable import MISSING
from foldin.arrays.rowset import RowSet
from foldin.data.corpus import DELETED, Corpus
from foldin.data.seen import seen_rows
from foldin.index import Index
from foldin.model import Scorer
from foldin.progress import Progress, quiet
from foldin.retrieval.exhaustive import tops_for_items, tops_for_users
from foldin.retrieval.shortlists import NARROW, TUNED_DEPTH, Shortlists, TuningQuery
from foldin.retrieval.sketches import item_points
from foldin.settings import Settings

SAMPLED_QUERIES = 500  # how many queries tune an index
TRIED_USERS = 256  # how many of the sampled users tune the shortlists; all the sampled items do
STAGE = "building indexes"


@dataclass
class ItemIndexes:
    """Without them, every eligible item is scored."""

    cosine: Shortlists | None = None  # for items like an item
    dot: Shortlists | None = None  # for items that suit a user

    @classmethod
    def build(
        cls, corpus: Corpus, scorer: Scorer, settings: Settings, progress: Progress = quiet
    ) -> "ItemIndexes":
        # Unavailable items are held too: restocking changes no vector, so nothing would add them later.
        rows = np.flatnonzero(corpus.item_status != DELETED).astype(np.int32)
        if len(rows) < settings.index_from or not scorer.trained:
            return cls()
        build = partial(Index.build, rows=rows, backend=settings.index, threads=settings.threads)
        trials = partial(_trials, corpus, scorer, settings.threads)
        eligible = RowSet.of_mask(corpus.eligible)
        progress(STAGE, 0, 2)
        items, points = _sampled(rows), item_points(corpus, scorer, np.arange(len(corpus.items)))
        cosine = Shortlists(build(points, "cosine", queries=points[items]))
        del points
        cosine.tune_for_items(list(trials(items, eligible, of_users=False)), eligible)

        progress(STAGE, 1, 2)
        users = _sampled(np.flatnonzero(corpus.histories.stops > corpus.histories.starts))
        asked = [query.vector for row in users.tolist() if (query := scorer.for_user(corpus, row))]
        vectors = np.array(asked) if asked else None
        dot = Shortlists(build(scorer.vectors, "dot", biases=scorer.biases, queries=vectors))
        dot.tune_for_users(list(trials(users, eligible, of_users=True)), eligible)
        if (cold := eligible & RowSet.of_mask(corpus.histories.item_counts == 0)).count > NARROW:
            dot.cold_width = replace(dot, effort=1.0).least_width(
                trials(users[::4], cold, of_users=True), cold
            )
        progress(STAGE, 2, 2)
        return cls(cosine, dot)

    def update(self, scorer: Scorer, rows: Array, corpus: Corpus) -> None:
        """Follow the scorer's new or moved vectors."""
        if len(rows) and self.cosine and self.dot:
            self.cosine.index.update(rows, item_points(corpus, scorer, rows))
            self.dot.index.update(rows, scorer.vectors[rows], scorer.biases[rows])


def _sampled(rows: Array) -> Array:
    return np.random.default_rng(0).choice(rows, min(len(rows), SAMPLED_QUERIES), replace=False)


def _trials(
    corpus: Corpus, scorer: Scorer, threads: int, rows: Array, band: RowSet, *, of_users: bool
) -> Iterator[TuningQuery]:
    rows, exact = (rows[:TRIED_USERS], tops_for_users) if of_users else (rows, tops_for_items)
    tops = exact(corpus, scorer, rows, TUNED_DEPTH, band.to_mask(), threads)
    for row, best in zip(rows.tolist(), tops.rows, strict=True):
        query = scorer.for_user(corpus, row) if of_users else scorer.like_item(corpus, row)
        if query is not None and best[0] != MISSING:
            banned = seen_rows(corpus, row, True) if of_users else np.array([row], np.int32)
            yield query, banned, best[best != MISSING]
