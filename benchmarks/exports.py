"""Exporting every user's top 10, beside a LightFM `predict` loop and implicit's batch `recommend`.

The peers get foldin's dimension, and leave out seen items as it does. implicit scores foldin's own vectors.
Training is cut short, because it does not change what scoring costs.

A second table compares exports through the index with exact ones, on generated catalogues of growing size.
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
from foldin.batch import exports, mapper
from foldin.batch.tasks import ExportJob, rank_each, rank_in_blocks
from foldin.index import top_n
from foldin.retrieval.exhaustive import Tops
from foldin.schemas.queries import RankingName
from foldin.settings import Settings
from foldin.snapshot import Snapshot

N = 10
EXACT = {"n": N, "exact": True}
USERS = 2_048
EXACT_QUERIES, INDEXED_QUERIES, QUERIES_PER_TASK = 512, 4_096, 128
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
    batches, done = exports.ranked(snapshot, "similar", EXACT, threads=threads), 0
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
    whole = rate(USERS, lambda: list(exports.ranked(snapshot, "recommend", EXACT, [ids], threads=threads)))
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


def index_beside_exact(shop: Shop, snapshot: Snapshot, ranking: RankingName) -> dict[str, Any]:
    """Lists a second on a sample. Rates for one core are by CPU time, so they hold on a busy machine too."""
    subjects = shop[0]["id"] if ranking == "similar" else shop[1]["user_id"].unique().sort()
    ids = subjects.sample(min(INDEXED_QUERIES, len(subjects)), shuffle=True, seed=0).to_list()
    job = ExportJob(snapshot, ranking, {"n": N}, 1)

    def on_one_core(rank: Callable[[ExportJob, list[str]], Tops], some: list[str]) -> tuple[Tops, float]:
        rank(job, some[:8])  # This loads the kernels.
        started = time.process_time()
        with threadpool_limits(1):
            return rank(job, some), len(some) / (time.process_time() - started)

    exact, exact_rate = on_one_core(rank_in_blocks, ids[:EXACT_QUERIES])
    found, index_rate = on_one_core(rank_each, ids)
    # An item that ties with the last of the best is as good.
    recall = (found.scores[:EXACT_QUERIES] >= exact.scores[:, -1:] - 1e-5).mean()
    tasks = [ids[:1], *(ids[at : at + QUERIES_PER_TASK] for at in range(1, len(ids), QUERIES_PER_TASK))]
    with mapper(processes=2) as run:
        two_processes = rate(len(ids), lambda: list(run(rank_each, job, tasks)))
    return {
        "items": len(shop[0]),
        "ranking": ranking,
        "exact, one core": exact_rate,
        "index, one core": index_rate,
        "index, two processes": two_processes,
        "recall@10": float(recall),
    }


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--items", type=int, nargs="*", default=[25_000, 100_000, 400_000])
    parser.add_argument("--no-peers", action="store_true", help="leave out the first table")
    arguments, peers, growth = parser.parse_args(), [], []
    shops = {"Complete Journey": complete_journey, "generated": lambda: generated_shop(20_000, 200_000)}
    for name, shop in () if arguments.no_peers else ((name, make()) for name, make in shops.items()):
        snapshot = trained_snapshot(shop, Settings(epochs=2, index_from=2**31))
        peers += [compare(f"{name}, {len(shop[0]):,} items", shop, threads, snapshot) for threads in (1, 2)]
    for items in arguments.items:
        shop = generated_shop(items, max(items, 100_000))
        snapshot = trained_snapshot(shop, Settings(epochs=2))
        growth += [index_beside_exact(shop, snapshot, ranking) for ranking in ("similar", "recommend")]
    tables = {"Users a second": peers, "Lists a second, through the index and exactly": growth}
    report.publish(arguments.out, "exports", {title: rows for title, rows in tables.items() if rows})


if __name__ == "__main__":
    main()
