"""The two indexes over the items' vectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from foldin.arrays import Array
from foldin.corpus import DELETED, Corpus
from foldin.index import Index
from foldin.keytable import MISSING
from foldin.progress import Progress, quiet
from foldin.ranking.exhaustive import Tops, tops_for_items, tops_for_users
from foldin.ranking.seen import seen_rows
from foldin.ranking.shortlists import TUNED_DEPTH, Shortlists
from foldin.ranking.sketches import item_points
from foldin.scoring import Query, Scorer
from foldin.settings import Settings

SAMPLED_QUERIES = 500  # that tune an index
TRIED_QUERIES = 256  # of those, that tune its shortlists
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
        threads, allowed = settings.threads, corpus.eligible.view(np.bool_)
        build = partial(Index.build, rows=rows, backend=settings.index, threads=threads)
        progress(STAGE, 0, 2)
        items = _sampled(rows)
        points = item_points(corpus, scorer, np.arange(len(corpus.items)))
        cosine = Shortlists(build(points, "cosine", queries=points[items]))
        del points
        items = items[:TRIED_QUERIES]
        asked = ((scorer.like_item(corpus, row), np.array([row], np.int32)) for row in items.tolist())
        cosine.tune(
            _trials(asked, tops_for_items(corpus, scorer, items, TUNED_DEPTH, allowed, threads)), allowed
        )

        progress(STAGE, 1, 2)
        users = _sampled(np.flatnonzero(corpus.histories.stops > corpus.histories.starts))
        batch = scorer.for_users(corpus, users)
        vectors = batch.vectors[batch.answered] if batch.answered.any() else None
        dot = Shortlists(build(scorer.vectors, "dot", biases=scorer.biases, queries=vectors))
        users = users[:TRIED_QUERIES]
        asked = ((scorer.for_user(corpus, row), seen_rows(corpus, row, True)) for row in users.tolist())
        dot.tune(
            _trials(asked, tops_for_users(corpus, scorer, users, TUNED_DEPTH, allowed, threads)), allowed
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


def _trials(asked: Iterator[tuple[Query | None, Array]], tops: Tops) -> Iterator[tuple[Query, Array, Array]]:
    for (query, banned), best in zip(asked, tops.rows, strict=True):
        if query is not None and best[0] != MISSING:
            yield query, banned, best[best != MISSING]
