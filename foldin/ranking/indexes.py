"""The two indexes over the items' vectors."""

from dataclasses import dataclass

import numpy as np

from foldin.arrays import Array
from foldin.corpus import DELETED, Corpus
from foldin.index import Index
from foldin.progress import Progress, quiet
from foldin.scoring import Scorer
from foldin.settings import Settings

SAMPLED_QUERIES = 500
STAGE = "Building indexes"


@dataclass
class ItemIndexes:
    """Without them, every eligible item is scored."""

    cosine: Index | None = None  # for items like an item
    dot: Index | None = None  # for items that suit a user

    @classmethod
    def build(
        cls, corpus: Corpus, scorer: Scorer, settings: Settings, progress: Progress = quiet
    ) -> "ItemIndexes":
        # Unavailable items are held too: restocking changes no vector, so nothing would add them later.
        rows = np.flatnonzero(corpus.item_status != DELETED).astype(np.int32)
        if len(rows) < settings.index_from or not scorer.trained:
            return cls()
        backend, threads = settings.index, settings.threads
        progress(STAGE, 0, 2)
        items = scorer.vectors[_sampled(rows)]
        cosine = Index.build(
            scorer.vectors, "cosine", queries=items, rows=rows, backend=backend, threads=threads
        )
        progress(STAGE, 1, 2)
        dot = Index.build(
            scorer.vectors,
            "dot",
            biases=scorer.biases,
            queries=_user_vectors(corpus, scorer),
            rows=rows,
            backend=backend,
            threads=threads,
        )
        progress(STAGE, 2, 2)
        return cls(cosine, dot)

    def update(self, scorer: Scorer, rows: Array) -> None:
        """Follow the scorer's new or moved vectors."""
        if len(rows) and self.cosine is not None and self.dot is not None:
            vectors = scorer.vectors[rows]
            self.cosine.update(rows, vectors)
            self.dot.update(rows, vectors, scorer.biases[rows])


def _sampled(rows: Array) -> Array:
    return np.random.default_rng(0).choice(rows, min(len(rows), SAMPLED_QUERIES), replace=False)


def _user_vectors(corpus: Corpus, scorer: Scorer) -> Array | None:
    active = np.flatnonzero(corpus.histories.stops > corpus.histories.starts)
    batch = scorer.for_users(corpus, _sampled(active))
    return batch.vectors[batch.answered] if batch.answered.any() else None
