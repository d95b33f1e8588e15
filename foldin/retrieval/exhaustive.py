"""Exact top items for many users or items at once, by blocked matrix products."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array, spans
from foldin.arrays.keytable import MISSING
from foldin.arrays.rowset import RowSet
from foldin.data.corpus import Corpus
from foldin.data.seen import withheld
from foldin.model import Batch, Scorer
from foldin.retrieval.picking import admitted, best_allowed


class Tops(NamedTuple):
    rows: Array  # by query and rank; MISSING where too few items are eligible
    scores: Array
    answered: Array  # by query; where false, the rows are what is popular


def _tops(
    corpus: Corpus,
    scorer: Scorer,
    batch: Batch,
    n: int,
    allowed: Array,
    excluded: tuple[Array, Array],
    threads: int,
) -> Tops:
    rows, scores = batch.top_n(n, allowed, excluded, threads)
    if len(strangers := np.flatnonzero(~batch.answered)):
        bounds, banned = excluded
        depth = n + int(np.diff(bounds)[strangers].max())
        band = RowSet.of_mask(allowed)
        popular = best_allowed(band, NO_ROWS, scorer.popularity, corpus.items.keys, depth)
        rows[strangers] = MISSING
        for query in strangers.tolist():
            found = admitted(popular, band, banned[bounds[query] : bounds[query + 1]])[:n]
            rows[query, : len(found)], scores[query, : len(found)] = found, scorer.popularity[found]
    return Tops(rows, scores, batch.answered)


def tops_for_items(
    corpus: Corpus, scorer: Scorer, items: Array, n: int, allowed: Array, threads: int
) -> Tops:
    batch, themselves = scorer.like_items(corpus, items), (np.arange(len(items) + 1), items)
    return _tops(corpus, scorer, batch, n, allowed, themselves, threads)


def tops_for_users(
    corpus: Corpus,
    scorer: Scorer,
    users: Array,
    n: int,
    allowed: Array,
    threads: int,
    exclude_seen: bool = True,
) -> Tops:
    starts, stops = corpus.histories.starts[users], corpus.histories.stops[users]
    pool, positions = corpus.histories.pool, spans(starts, stops)
    flags = withheld(corpus, users, exclude_seen)
    bounds = np.append(0, np.cumsum(flags))[np.append(0, np.cumsum(stops - starts))]
    batch, seen = scorer.for_users(corpus, users), (bounds, pool.items[positions[flags]])
    return _tops(corpus, scorer, batch, n, allowed, seen, threads)
