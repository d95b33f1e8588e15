"""`Model`'s scoring calls on MovieLens 1M, beside LightFM's and implicit's, in CPU time on one thread."""

import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from implicit.evaluation import ranking_metrics_at_k
from lightfm import LightFM, evaluation
from threadpoolctl import threadpool_limits

from benchmarks import datasets, report
from benchmarks.report import Row
from benchmarks.splits import warm_split
from foldin.arrays import Array
from foldin.trainer import Model
from foldin.trainer.matrix.checks import Matrix

DIM, LENGTH = 64, 10
SOME_USERS = 500  # for LightFM, whose calls take long
Call = Callable[[], Any]


def milliseconds(call: Call) -> float:
    """The best of three rounds, each of which lasts about 20 ms or holds one call."""
    call()
    timer = timeit.Timer(call, timer=time.process_time)
    count = max(1, int(0.02 / timer.timeit(1)))
    return 1e3 * min(timer.repeat(3, count)) / count


def compare(peer: str, calls: dict[str, tuple[Call, Call]]) -> list[Row]:
    times = {name: [milliseconds(call) for call in pair] for name, pair in calls.items()}
    return [
        {"call": name, "peer": peer, "peer ms": theirs, "foldin ms": ours, "speed-up": theirs / ours}
        for name, (theirs, ours) in times.items()
    ]


def beside_lightfm(train: Matrix, test: Matrix, features: Matrix | None) -> list[Row]:
    model = Model(DIM).fit(train, features, epochs=1)
    peer = LightFM(DIM, loss="warp").fit(train, item_features=features)
    users, items = np.arange(SOME_USERS), np.arange(train.shape[1], dtype=np.int32)
    test = test[:SOME_USERS]
    test.resize(train.shape)

    def best_by_peer(user: int) -> Array:
        scores = peer.predict(user, items, item_features=features)
        scores[train.indices[train.indptr[user] : train.indptr[user + 1]]] = -np.inf
        best = np.argpartition(-scores, LENGTH)[:LENGTH]
        return best[np.argsort(-scores[best])]

    calls: dict[str, tuple[Call, Call]] = {
        "predict, one user and all items": (
            lambda: peer.predict(5, items, item_features=features),
            lambda: model.predict(5, items, features),
        ),
        "recommend, one user": (lambda: best_by_peer(5), lambda: model.recommend(5, LENGTH, train, features)),
        f"recommend, {SOME_USERS} users": (
            lambda: list(map(best_by_peer, users.tolist())),
            lambda: model.recommend(users, LENGTH, train, features),
        ),
        f"evaluate, {SOME_USERS} users; the peer gives precision alone": (
            lambda: evaluation.precision_at_k(
                peer, test, train, LENGTH, item_features=features, check_intersections=False
            ),
            lambda: model.evaluate(test, train, LENGTH, features),
        ),
    }
    return compare("LightFM" if features is None else "LightFM, with tags", calls)


def beside_implicit(train: Matrix, test: Matrix) -> list[Row]:
    model = Model(DIM, "bpr").fit(train, epochs=1)
    peer = BayesianPersonalizedRanking(DIM - 1, iterations=1, num_threads=1)  # It adds a column for the bias.
    peer.fit(train, show_progress=False)
    users = np.arange(train.shape[0])
    calls: dict[str, tuple[Call, Call]] = {
        "recommend, one user": (
            lambda: peer.recommend(5, train[5], LENGTH),
            lambda: model.recommend(5, LENGTH, train),
        ),
        "recommend, all users": (
            lambda: peer.recommend(users, train, LENGTH),
            lambda: model.recommend(users, LENGTH, train),
        ),
        "evaluate, all users": (
            lambda: ranking_metrics_at_k(peer, train, test, LENGTH, show_progress=False, num_threads=1),
            lambda: model.evaluate(test, train, LENGTH),
        ),
    }
    return compare("implicit", calls)


def main() -> None:
    arguments = report.options(__doc__).parse_args()
    films = datasets.movielens_1m(arguments.data)
    train, test = warm_split(films.positives, np.random.default_rng(0))
    with threadpool_limits(1):
        rows = beside_lightfm(train, test, None)
        rows += beside_lightfm(train, test, datasets.with_ids(films.item_features))
        rows += beside_implicit(train, test)
    report.publish(arguments.out, "library", {"Scoring with a trained model": rows})


if __name__ == "__main__":
    main()
