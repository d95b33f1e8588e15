"""Exporting every user's top 10, beside a LightFM `predict` loop and implicit's batch `recommend`.

The peers get foldin's dimension, and leave out seen items as it does. implicit scores foldin's own vectors.
Training is cut short, because it does not change what scoring costs.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from lightfm import LightFM
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks import report
from benchmarks.datasets import with_ids
from benchmarks.shops import feature_matrix
from benchmarks.snapshots import Shop, complete_journey, generated_shop, trained_snapshot
from foldin.batch import exports
from foldin.index import top_n
from foldin.settings import Settings
from foldin.snapshot import Snapshot

N = 10
USERS = 2_048
LOOPED_USERS = 40
ITEMS = 2 * exports.QUERIES_PER_TASK


def rate(count: int, work: Callable[[], object]) -> float:
    """The better of two runs, which leaves compilation out."""
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return count / min(seconds)


def lightfm_rate(
    seen: sparse.csr_matrix, features: sparse.csr_matrix | None, dim: int, threads: int
) -> float:
    seen, items = seen[:LOOPED_USERS], np.arange(seen.shape[1], dtype=np.int32)
    model = LightFM(no_components=dim, loss="bpr").fit(seen.tocoo(), item_features=features)

    def predict_loop() -> None:
        for user in range(LOOPED_USERS):
            scores = model.predict(user, items, item_features=features, num_threads=threads)
            scores[seen.indices[seen.indptr[user] : seen.indptr[user + 1]]] = -np.inf
            best = np.argpartition(-scores, N)[:N]
            best[np.argsort(-scores[best])]

    return rate(LOOPED_USERS, predict_loop)


def some_neighbours(snapshot: Snapshot, threads: int) -> None:
    batches, done = exports.similar(snapshot, N, threads=threads), 0
    while done < ITEMS * N:
        done += len(next(batches)["rank"])


def compare(name: str, shop: Shop, threads: int, snapshot: Snapshot) -> dict[str, Any]:
    corpus, scorer = snapshot.corpus, snapshot.scorer
    ids = shop[1]["user_id"].unique().sort().sample(USERS, seed=0).to_list()
    users = np.array([corpus.user_row(user_id) for user_id in ids], np.int32)
    histories = corpus.histories
    matrix = (np.ones_like(histories.pool.weights), histories.pool.items, np.append(0, histories.stops))
    seen = sparse.csr_matrix(matrix, (len(corpus.users), len(corpus.items)))[users]
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(factors=scorer.dim, num_threads=threads)
        als.user_factors, als.item_factors = scorer.for_users(corpus, users).vectors, np.array(scorer.vectors)
        implicit = rate(USERS, lambda: als.recommend(np.arange(USERS), seen, N))
    with threadpool_limits(threads, "blas"):
        implicit = max(implicit, rate(USERS, lambda: als.recommend(np.arange(USERS), seen, N)))
    excluded = (seen.indptr, seen.indices)
    dense = rate(
        USERS,
        lambda: top_n(
            als.user_factors, scorer.vectors, N, biases=scorer.biases, excluded=excluded, threads=threads
        ),
    )
    whole = rate(USERS, lambda: list(exports.recommendations(snapshot, [ids], N, threads=threads)))
    hybrid, plain = (
        lightfm_rate(seen, given, scorer.dim, threads) for given in (with_ids(feature_matrix(corpus)), None)
    )
    return {
        "data": name,
        "dimension": scorer.dim,
        "threads": threads,
        "whole export": whole,
        "LightFM, same features": hybrid,
        "export / that": whole / hybrid,
        "LightFM, ids alone": plain,
        "export / ids alone": whole / plain,
        "embeddings and top n": dense,
        "implicit": implicit,
        "embeddings / implicit": dense / implicit,
        "export similar (items)": rate(ITEMS, lambda: some_neighbours(snapshot, threads)),
    }


def main() -> None:
    out, rows = report.options(__doc__, data=False).parse_args().out, []
    for name, shop in (
        ("Complete Journey", complete_journey()),
        ("generated", generated_shop(20_000, 200_000)),
    ):
        snapshot = trained_snapshot(shop, Settings(epochs=2, index_from=2**31))
        rows += [compare(f"{name}, {len(shop[0]):,} items", shop, threads, snapshot) for threads in (1, 2)]
    report.publish(out, "exports", {"Users a second": rows})


if __name__ == "__main__":
    main()
