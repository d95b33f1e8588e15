"""Counting rules and nearest-neighbour methods on the session and basket tasks, each at several settings."""

from collections.abc import Callable, Iterator
from itertools import chain, product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from benchmarks.relevance.ordered import DAY
from benchmarks.relevance.tasks import N, Query, Task
from foldin.arrays import Array
from foldin.trainer.matrix.checks import Matrix

# The best NDCG@10 in print that others have reproduced, for the same leave-one-out test. Beauty's is from
# the README of blondered/transformer_benchmark, and MovieLens's from the LRURec paper (Yue et al. 2024).
PUBLISHED = {"Beauty": ("next item", "SASRec", 0.0531), "MovieLens 1M": ("next item", "LRURec", 0.1930)}
QUERIES_AT_ONCE = 500
SHORTLIST = 60
OF_CUSTOMERS, OF_STRANGERS = ("next basket", "cart, customer"), ("with one item", "cart, stranger")

Scorer = Callable[[list[Query]], Matrix]  # queries by items; valid until the next peer is drawn
Peers = Iterator[tuple[str, tuple[str, ...], Scorer]]  # a name, the cases that it answers, and its scorer


def _matrix(values: ArrayLike, rows: ArrayLike, columns: ArrayLike, shape: tuple[int, int]) -> Matrix:
    return sparse.csr_matrix((np.broadcast_to(np.float32(values), len(rows)), (rows, columns)), shape=shape)


def _shown(queries: list[Query], ids: pd.Index, decay: float = 1.0) -> Matrix:
    """The queries' items. The one k places from the end weighs `decay ** k`."""
    entries = [
        (row, item, k) for row, query in enumerate(queries) for k, item in enumerate(query.items[::-1])
    ]
    rows, items, places = zip(*entries, strict=True)
    return _matrix(decay ** np.array(places), rows, ids.get_indexer(items), (len(queries), len(ids)))


def _largest(scores: Matrix, k: int) -> Matrix:
    scores = scores.tocsr()
    for row in np.split(scores.data, scores.indptr[1:-1]):
        if len(row) > k:
            row[np.argpartition(row, -k)[:-k]] = 0
    scores.eliminate_zeros()
    return scores


def _divided(scores: Matrix, by_row: ArrayLike) -> Matrix:
    return sparse.diags(1 / (np.asarray(by_row).ravel() + 1e-9)) @ scores


def _session_peers(train: pd.DataFrame, ids: pd.Index) -> Peers:
    """Sequential rules and session kNN, after Ludewig and Jannach's comparison (2018)."""
    clicks = train.sort_values(["user_id", "timestamp"])
    sessions, items = pd.factorize(clicks.user_id)[0], ids.get_indexer(clicks.item_id)
    seen = _matrix(1, sessions, items, (sessions.max() + 1, len(ids))).sign()
    ages = (clicks.timestamp.max() - clicks.groupby(sessions).timestamp.first().to_numpy()) / DAY
    same = {k: sessions[:-k] == sessions[k:] for k in range(1, 9)}
    follows = sum(
        _matrix(1 / k, items[:-k][kept], items[k:][kept], (len(ids),) * 2) for k, kept in same.items()
    )
    for backwards, decay in product((0, 0.5, 1), (0.3, 0.7)):
        counts = follows + backwards * follows.T
        rules = _divided(counts, counts.sum(1))
        yield "sequential rules", ("session",), lambda queries: _shown(queries, ids, decay) @ rules
    idf = sparse.diags(np.log(seen.shape[0] / (1 + seen.getnnz(0))))
    for decay, half_life, k in product((0.5, 0.8), (30, 1e6), (200, 1000)):
        pool = (sparse.diags(np.exp2(-ages / half_life) / np.sqrt(seen.getnnz(1))) @ seen @ idf).T.tocsr()
        yield (
            "session kNN",
            ("session",),
            lambda queries: _largest(_shown(queries, ids, decay) @ pool, k) @ seen,
        )


def _basket_peers(train: pd.DataFrame, ids: pd.Index) -> Peers:
    """A customer's own counts, TIFU-KNN (Hu et al. 2020), and counts of items bought together."""
    order = pd.factorize(train.order_id)[0]
    orders = _matrix(1, order, ids.get_indexer(train.item_id), (order.max() + 1, len(ids)))
    ages = (train.timestamp.max() - train.groupby(order).timestamp.first().to_numpy()) / DAY
    buyers, users = pd.factorize(train.groupby(order).user_id.first())
    places = buyers, np.arange(len(buyers)), (len(users), len(buyers))
    own = {half_life: _matrix(np.exp2(-ages / half_life), *places) @ orders for half_life in (30, 90, 1e6)}

    def of(queries: list[Query], by_user: Matrix) -> Matrix:
        return by_user[users.get_indexer([query.user for query in queries])]

    for counts in own.values():
        yield "own counts", OF_CUSTOMERS, lambda queries: of(queries, counts)
        unit = _divided(counts, np.sqrt(counts.power(2).sum(1)))
        for k, share in product((50, 300), (0.3, 0.7)):

            def tifu_knn(queries: list[Query]) -> Matrix:
                neighbours = _largest(of(queries, unit) @ unit.T, k).sign() @ unit / k
                return (1 - share) * of(queries, unit) + share * neighbours

            yield "TIFU-KNN", OF_CUSTOMERS, tifu_knn
    sold = orders.getnnz(0) + 5.0

    def co_occurrence(half_life: float, size_power: float, sales_power: float) -> Scorer:
        weighted = sparse.diags(np.exp2(-ages / half_life) / orders.getnnz(1) ** size_power) @ orders
        holders = (weighted @ sparse.diags(sold**-0.5)).T.tocsr()
        contents = orders @ sparse.diags(sold**-sales_power)
        return lambda queries: _shown(queries, ids) @ holders @ contents

    for settings in product((30, 180), (0.5, 1), (0.3, 0.55)):
        yield "co-occurrence", OF_STRANGERS, co_occurrence(*settings)
    for sales_power, share in product((0, 0.3), (0.3, 1)):
        together = co_occurrence(90, 0.5, sales_power)

        def both(queries: list[Query]) -> Matrix:
            parts = [p - p.multiply(_shown(queries, ids)) for p in (together(queries), of(queries, own[90]))]
            cart, habit = (_divided(part, part.max(1).toarray()) for part in parts)
            return share * cart + habit

        yield "co-occurrence and own counts", ("cart, customer",), both


def scores(task: Task) -> Iterator[tuple[str, str, float]]:
    """The case, the peer and its NDCG, for each setting of each peer. Popular items fill short lists."""
    ids, train = pd.Index([item["id"] for item in task.items]), task.train
    ages = (train.timestamp.max() - train.timestamp) / DAY
    popularity = np.bincount(ids.get_indexer(train.item_id), np.exp2(-ages / 30), len(ids))
    fillers, tie_breaks = np.argsort(-popularity)[:SHORTLIST], 1e-7 * popularity / popularity.max()

    def best(items: Array, values: Array, query: Query) -> list[str]:
        values = values + tie_breaks[items]
        head = np.argpartition(-values, min(SHORTLIST, len(values) - 1))[:SHORTLIST]
        ranked = dict.fromkeys(ids[np.append(items[head[np.argsort(-values[head])]], fillers)])
        return [item for item in ranked if item not in query.items][:N]

    popular = ("popular", tuple(task.cases), lambda queries: sparse.csr_matrix((len(queries), len(ids))))
    for peer, names, scorer in chain(
        [popular], (_basket_peers if "order_id" in train else _session_peers)(train, ids)
    ):
        for name in names:
            case, rankings = task.cases[name], []
            for start in range(0, len(case.queries), QUERIES_AT_ONCE):
                queries = case.queries[start : start + QUERIES_AT_ONCE]
                found = scorer(queries).tocsr()
                rows = (np.split(column, found.indptr[1:-1]) for column in (found.indices, found.data))
                rankings += map(best, *rows, queries)
            yield name, peer, case.ndcg(rankings)
