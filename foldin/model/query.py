"""One user, session or item, ready to score items against."""

import threading
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.data.corpus import Corpus
from foldin.model import kernels
from foldin.model.explanation import Explainer, Terms

if TYPE_CHECKING:
    from foldin.model.scorer import Scorer

NO_FEATURES = (NO_ROWS, np.zeros(0, np.float32))


class Parts(NamedTuple):
    """What a query is made of."""

    start: int = 0  # this and `stop`: the user's history in the corpus's pool
    stop: int = 0
    session: Array = NO_ROWS
    base: Array | None = None  # the part of the vector that does not come from items
    user_features: tuple[Array, Array] = NO_FEATURES  # rows and scaled values, as summed in `base`
    item_features: tuple[Array, Array] = NO_FEATURES  # rows and scaled values, of an inline item
    # Set when the query is an item: the share of the score that goes to the match of features.
    content_share: float | None = None


class _Desk(threading.local):
    """A thread's scratch arrays, and the mix of the query that they hold."""

    scratch: kernels.Scratch | None = None
    holder: Array | None = None

    def fitted(self, items: int, features: int) -> kernels.Scratch:
        scratch = self.scratch
        if scratch is None or items >= len(scratch.votes) or features >= len(scratch.profile):
            if scratch is not None:
                items, features = (
                    max(items, len(scratch.votes) // 2),
                    max(features, len(scratch.profile) // 2),
                )
            # Untouched pages of zeros take no memory, so room to grow is free.
            items, features = 2 * items + 2, 2 * features + 2
            scratch = self.scratch = kernels.Scratch(
                np.zeros(3, np.int64),
                np.zeros(2 * kernels.WINDOW, np.int32),
                np.zeros(2 * kernels.WINDOW, np.float32),
                np.zeros(features, np.float32),
                np.zeros(features, np.int32),
                np.zeros(items, np.float32),
                np.zeros(items, np.int32),
                np.zeros(items, np.uint8),
            )
        return scratch


_desk = _Desk()


class Query:
    """Valid until its scorer or corpus changes. `vector` gives the score's embedding term."""

    __slots__ = ("answered", "corpus", "explainer", "mix", "parts", "scorer", "tables", "vector")

    def __init__(self, scorer: "Scorer", corpus: Corpus, parts: Parts) -> None:
        self.scorer, self.corpus, self.parts, self.tables = scorer, corpus, parts, scorer.tables(corpus)
        self.mix = np.empty(kernels.MIX, np.float32)
        self.explainer: Explainer | None = None
        self._load()

    def _load(self) -> None:
        start, stop, session, base, _, described, share = self.parts
        tables, pool, mix = self.tables, self.corpus.histories.pool, self.mix
        self.vector = np.zeros(tables.vectors.shape[1], np.float32) if base is None else base.copy()
        scratch = _desk.fitted(len(tables.biases), len(tables.idf))
        history = (pool.items, pool.weights, start, stop)
        similar = share is not None
        self.answered = kernels.load(tables, scratch, history, session, described, similar, self.vector, mix)
        _desk.holder = mix
        if share is not None:
            if not mix[kernels.VECTOR_SCALE] or not mix[kernels.PROFILE_SCALE]:
                share = 0.0 if mix[kernels.VECTOR_SCALE] else 1.0
            mix[: kernels.SHORTNESS] = 1 - share, 0, share * mix[kernels.PROFILE_SCALE], 0

    @property
    def scratch(self) -> kernels.Scratch:
        """This thread's scratch, holding this query."""
        if _desk.holder is not self.mix:
            self._load()
        assert _desk.scratch is not None
        return _desk.scratch

    def score(self, rows: Array) -> Array:
        """The scores of known item rows. Each depends on the query and that item alone, to the bit."""
        scratch, scores = self.scratch, np.empty(len(rows), np.float32)
        kernels.score(
            self.tables, scratch, self.vector, self.mix, np.ascontiguousarray(rows, np.int32), scores
        )
        return scores

    def scan(self) -> Array:
        return self.score(np.arange(len(self.tables.biases), dtype=np.int32))

    def plain_terms(self, rows: Array) -> tuple[Array, float]:
        """For a user: the rows' embedding, neighbour and content terms with no weight, and the shortness."""
        scratch, mix, scorer = self.scratch, self.mix, self.scorer
        gate, traits = scorer.blend.embedding, scorer.traits[rows]
        weight = gate.long + (gate.short - gate.long) * mix[kernels.SHORTNESS]
        only_content = np.zeros_like(mix)
        only_content[kernels.CONTENT_WEIGHT] = mix[kernels.PROFILE_SCALE]
        terms = np.empty((3, len(rows)), np.float32)
        terms[0] = scorer.vectors[rows] @ self.vector * traits[:, kernels.TO_USER] / weight
        terms[1] = kernels.damped(scratch.votes[rows])
        kernels.score(self.tables, scratch, self.vector, only_content, rows, terms[2])
        return terms, float(mix[kernels.SHORTNESS])

    def favoured(self, count: int, allowed: Array | None = None, banned_rows: Array = NO_ROWS) -> Array:
        """Up to `count` distinct rows that the sparse terms favour, which an index of vectors may miss."""
        scratch, size = self.scratch, max(count, 1) + kernels.LEADING_FEATURES
        rows, values = np.empty(size, np.int32), np.empty(size, np.float32)
        mask = self.corpus.eligible if allowed is None else allowed.view(np.uint8)
        carriers = (self.scorer.carriers.bounds, self.scorer.carriers.items)
        banned = np.ascontiguousarray(banned_rows, np.int32)
        return rows[
            : min(count, kernels.favour(self.tables, scratch, carriers, self.mix, mask, banned, rows, values))
        ]

    def explain(self, row: int) -> Terms:
        self.explainer = self.explainer or Explainer(self)
        return self.explainer.terms(self, row)
