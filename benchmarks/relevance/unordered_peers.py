"""Popularity, TF-IDF, EASE, ALS and LightFM on the unordered tasks, each at several settings."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from lightfm import LightFM
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

from benchmarks.relevance.tasks import N, Task
from foldin.arrays import Array
from foldin.schemas.records import Record
from foldin.trainer.matrix.checks import Matrix

EASE_ITEMS = 10_000  # EASE inverts a matrix of items by items, so it gets only the most popular ones

# Takes the users' rows, or None for visitors, and their histories. Gives None if the peer has no answer.
Scorer = Callable[[Array | None, Matrix], Array | None]


def _tokens(item: Record) -> list[str]:
    found = re.findall(r"\w\w+", item.get("text", "").lower())
    for name, value in item["features"].items():
        value = round(2 * np.log(value + 0.1)) if isinstance(value, float) else value
        found += [f"{name}:{member}" for member in (value if isinstance(value, list) else [value])]
    return found


def _collaborative(likes: Matrix) -> Iterator[tuple[str, Scorer]]:
    counts = np.asarray(likes.sum(0)).ravel()
    yield "popular", lambda _, histories: np.tile(counts, (histories.shape[0], 1))
    top = np.argsort(-counts)[: min(EASE_ITEMS, np.count_nonzero(counts))]
    gram, identity = (likes[:, top].T @ likes[:, top]).toarray(), np.eye(len(top), dtype="f4")
    for penalty in (30, 150, 750):
        inverse, weights = np.linalg.inv(gram + penalty * identity), np.zeros((len(top), len(counts)), "f4")
        weights[:, top] = identity - inverse / np.diag(inverse)
        yield "EASE", lambda _, histories: histories[:, top] @ weights
    for dim, alpha, penalty in ((64, 2, 20), (64, 20, 50), (256, 20, 50)):
        als = AlternatingLeastSquares(dim, penalty, alpha, random_state=0)
        als.fit(likes, show_progress=False)

        def score(users: Array | None, histories: Matrix) -> Array:
            if users is None:
                return als.recalculate_user(np.arange(histories.shape[0]), histories) @ als.item_factors.T
            return als.user_factors[users] @ als.item_factors.T

        yield "ALS", score


def _scorers(seen: Matrix, recent: Matrix | None, tags: Matrix) -> Iterator[tuple[str, Scorer]]:
    """Each scorer is valid until the next is drawn."""
    tfidf = TfidfTransformer().fit_transform(tags)
    yield "TF-IDF", lambda _, histories: (histories @ tfidf @ tfidf.T).toarray()
    for likes in [seen] if recent is None else [seen, recent]:
        yield from _collaborative(likes)
    ids, trained = sparse.identity(seen.shape[1]), np.flatnonzero(seen.getnnz(0))
    both = sparse.hstack([ids, tags])
    plain, weighted = (ids, both, normalize(both, "l1")), (sparse.hstack([ids, tfidf]), tfidf)
    for given, l2 in [*((given, 0) for given in plain), *((given, 1e-5) for given in weighted)]:
        features, model = given.tocsr().astype("f4"), LightFM(64, loss="warp", random_state=0)
        model.set_params(item_alpha=l2, user_alpha=l2)
        model.fit(seen[:, trained].tocoo(), item_features=features[trained], epochs=30)
        biases, vectors = model.get_item_representations(features)
        yield (
            "LightFM",
            lambda users, _: None if users is None else model.user_embeddings[users] @ vectors.T + biases,
        )


def scores(task: Task) -> Iterator[tuple[str, str, float]]:
    """The case, the peer and its NDCG, for each setting of each peer."""
    records, train = task.items + task.new_items, task.train
    items, users = pd.Index([item["id"] for item in records]), pd.Index(train.user_id.unique())
    batches = np.array([item["attributes"]["batch"] for item in records])

    def matrix(rows: Array, item_ids: list[str], weights: Array) -> Matrix:
        shape = rows.max() + 1, len(items)
        return sparse.csr_matrix((weights.astype("f4"), (rows, items.get_indexer(item_ids))), shape)

    rows, recent = users.get_indexer(train.user_id), None
    seen = matrix(rows, train.item_id, np.ones(len(rows)))
    if "timestamp" in train:
        ages = ((train.timestamp.max() - train.timestamp) / np.ptp(train.timestamp)).to_numpy()
        recent = matrix(rows, train.item_id, 2 * 0.5 ** (ages / 0.15))
    tags = CountVectorizer(analyzer=_tokens, binary=True, min_df=2).fit_transform(records)

    for peer, scorer in _scorers(seen, recent, tags):
        for name, case in task.cases.items():
            if case.queries[0].user:
                asking = users.get_indexer([query.user for query in case.queries])
                histories = seen[asking]
            else:
                asking, shown = None, [item for query in case.queries for item in query.items]
                rows = np.repeat(np.arange(len(case.queries)), [len(query.items) for query in case.queries])
                histories = matrix(rows, shown, np.ones(len(rows)))
            if (found := scorer(asking, histories)) is None:
                continue
            found[histories.nonzero()] = -np.inf
            if case.rules:
                found[:, batches != case.rules["filter"]["batch"]] = -np.inf
            best = np.argsort(-found, axis=1, kind="stable")[:, :N]
            yield name, peer, case.ndcg([list(items[row]) for row in best])
