"""Single queries from Python at a recall@10 of 0.95: the forest beside ScaNN, faiss, hnswlib and others.

Each peer is built in several ways. Each build gets the cheapest search setting that reaches the recall, and
the fastest build stands for the peer. Builds use two threads and searches one. A peer's build time leaves
out that tuning; the forest's includes its own calibration.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import faiss
import hnswlib
import mrpt
import numpy as np
import scann
from annoy import AnnoyIndex
from threadpoolctl import threadpool_limits

from benchmarks import vectors
from benchmarks.report import options, plot, publish
from benchmarks.vectors import N, Task
from foldin.arrays import Array
from foldin.index import Forest

RECALL = 0.95
THREADS = 2
ROUNDS = 5
LARGE = 500_000  # from this many vectors, there is time for only one or two builds of each peer

# For leaves of about 2**key vectors, the numbers of trees to try.
MRPT_SHAPES = {8: (50, 100), 7: (50, 100, 150), 6: (100, 150, 200), 5: (100, 200, 300)}

Ask = Callable[[Any], Any]


@dataclass
class Built:
    """`at` takes one of `settings`, which rise in cost, and gives the function that answers a query."""

    shape: str
    seconds: float
    knob: str
    settings: Sequence[float]
    at: Callable[[Any], Ask]
    queries: list[Any]  # in the form that the library is fastest with
    rows: Callable[[Any], Array] = np.ravel


def _ladder(low: int, high: int) -> list[int]:
    return sorted({round(value) for value in np.geomspace(low, high, 100)})


def forests(task: Task) -> Iterator[Built]:
    Forest.build(task.vectors[:2000], task.metric).query(task.queries[0])  # compiles
    start = time.perf_counter()
    forest = Forest.build(
        task.vectors, task.metric, THREADS, queries=task.samples if task.metric == "dot" else None
    )
    seconds, efforts = time.perf_counter() - start, [round(2 ** (step / 8), 2) for step in range(-24, 25)]

    def at(effort: float) -> Ask:
        return lambda query: forest.query(query, N, effort)

    yield Built("defaults", seconds, "effort", efforts, at, list(task.queries), lambda answer: answer[0])


def annoys(task: Task) -> Iterator[Built]:
    def at(index: AnnoyIndex, search_k: int) -> Ask:
        return lambda query: index.get_nns_by_vector(query, N, search_k)

    for trees in (32,) if len(task.vectors) > LARGE else (32, 64, 128):
        start = time.perf_counter()
        index = AnnoyIndex(task.vectors.shape[1], "angular" if task.metric == "cosine" else "dot")
        for row, vector in enumerate(task.vectors):
            index.add_item(row, vector.tolist())
        index.build(trees, THREADS)
        seconds, settings = time.perf_counter() - start, _ladder(400, 40_000)
        yield Built(
            f"{trees} trees", seconds, "search_k", settings, partial(at, index), task.queries.tolist()
        )


def mrpts(task: Task) -> Iterator[Built]:
    def at(index: Any, votes: int) -> Ask:
        return lambda query: index.ann(query, N, votes)

    points, queries = task.vectors, task.queries
    if task.metric == "dot":  # MRPT knows only distance: pad all vectors to one length (Bachrach et al. 2014)
        squares = np.einsum("ij,ij->i", points, points)
        points = np.column_stack([points, np.sqrt(squares.max() - squares)])
        queries = np.pad(queries, [(0, 0), (0, 1)])
    levels = int(np.log2(len(points)))
    shapes = [(levels - up, trees) for up, counts in MRPT_SHAPES.items() for trees in counts]
    for depth, trees in [(levels - 8, 100), (levels - 7, 200)] if len(points) > LARGE else shapes:
        start = time.perf_counter()
        index = mrpt.MRPTIndex(points)
        index.build(depth, trees)
        seconds, shape = time.perf_counter() - start, f"{trees} trees of depth {depth}"
        yield Built(shape, seconds, "votes", range(12, 0, -1), partial(at, index), list(queries))


def hnswlibs(task: Task) -> Iterator[Built]:
    def at(index: Any, ef: int) -> Ask:
        index.set_ef(ef)
        return lambda query: index.knn_query(query, N, 1)

    for links, care in [(16, 100)] if len(task.vectors) > LARGE else [(8, 200), (16, 200), (24, 200)]:
        start = time.perf_counter()
        index = hnswlib.Index("ip", task.vectors.shape[1])  # for cosine, the vectors have unit length
        index.init_index(len(task.vectors), M=links, ef_construction=care)
        index.add_items(task.vectors, num_threads=THREADS)
        seconds, shape = time.perf_counter() - start, f"M {links}, ef_construction {care}"
        yield Built(
            shape, seconds, "ef", _ladder(N, 2000), partial(at, index), list(task.queries), lambda a: a[0][0]
        )


def faisses(task: Task) -> Iterator[Built]:
    def at(index: Any, probes: int) -> Ask:
        faiss.extract_index_ivf(index).nprobe = probes
        return lambda query: index.search(query, N)

    count, dim = task.vectors.shape
    for lists, codes in product(_partition_counts(count), ("SQ8", f"PQ{(dim + 1) // 2}x4fs,RFlat")):
        start, points = time.perf_counter(), np.pad(task.vectors, [(0, 0), (0, dim % 2)])
        index = faiss.index_factory(points.shape[1], f"IVF{lists},{codes}", faiss.METRIC_INNER_PRODUCT)
        index.train(points)
        index.add(points)
        if codes.endswith("RFlat"):
            index.k_factor = 8
        seconds, queries = time.perf_counter() - start, np.pad(task.queries, [(0, 0), (0, dim % 2)])[:, None]
        shape, settings = f"IVF{lists},{codes}", _ladder(1, lists)
        yield Built(shape, seconds, "nprobe", settings, partial(at, index), list(queries), lambda a: a[1][0])


def scanns(task: Task) -> Iterator[Built]:
    def at(searcher: Any, rescored: int, leaves: int) -> Ask:
        return lambda query: searcher.search(query, N, rescored, leaves)

    for leaves in _partition_counts(len(task.vectors)):
        start = time.perf_counter()
        builder = scann.scann_ops_pybind.builder(task.vectors, N, "dot_product")
        builder = builder.tree(leaves, 1, spherical=task.metric == "cosine", quantize_centroids=True)
        searcher = builder.score_ah(2, 0.2).reorder(N).set_n_training_threads(THREADS).build()
        seconds, settings = time.perf_counter() - start, _ladder(1, leaves)
        for rescored in (20, 40, 80, 160, 400):
            shape, ask = f"{leaves} leaves, {rescored} rescored", partial(at, searcher, rescored)
            yield Built(shape, seconds, "leaves", settings, ask, list(task.queries), lambda answer: answer[0])


def _partition_counts(count: int) -> tuple[int, ...]:
    return (1_000, 2_000) if count > LARGE else (300, 1_000)


LIBRARIES = {
    "foldin": forests,
    "Annoy": annoys,
    "MRPT": mrpts,
    "hnswlib": hnswlibs,
    "faiss": faisses,
    "ScaNN": scanns,
}


@dataclass
class Run:
    """One build at one setting."""

    built: Built
    setting: float
    recall: float
    rate: float = 0.0

    @classmethod
    def of(cls, task: Task, built: Built, setting: float) -> "Run":
        ask = built.at(setting)
        return cls(built, setting, task.recall([built.rows(ask(query)) for query in built.queries]))

    def timed(self) -> "Run":
        """Keeps the best rate so far, which is the one that other processes disturbed least."""
        ask, start = self.built.at(self.setting), time.process_time()
        for query in self.built.queries:
            ask(query)
        self.rate = max(self.rate, len(self.built.queries) / (time.process_time() - start))
        return self


def cheapest(task: Task, built: Built) -> Run:
    """The first setting that reaches the recall, or else the last."""
    with threadpool_limits(1):
        last = len(built.settings) - 1
        at = bisect_left(built.settings, RECALL, hi=last, key=lambda value: Run.of(task, built, value).recall)
        return Run.of(task, built, built.settings[at]).timed().timed()


def compare(task: Task, libraries: list[str], axes: Any) -> list[dict[str, Any]]:
    best = {
        name: max(
            (cheapest(task, built) for built in LIBRARIES[name](task)),
            key=lambda run: (min(run.recall, RECALL), run.rate),
        )
        for name in libraries
    }
    with threadpool_limits(1):
        for name, run in best.items():
            settings, at = run.built.settings, run.built.settings.index(run.setting)
            step = 1 if name == "MRPT" else 5
            near = [settings[i] for i in range(at - 3 * step, at + 4 * step, step) if 0 <= i < len(settings)]
            curve = [Run.of(task, run.built, setting).timed() for setting in near]
            axes.plot(
                [point.recall for point in curve], [point.rate for point in curve], "o-", ms=3, label=name
            )
        best["foldin, untuned"] = Run.of(task, best["foldin"].built, 1.0)
        for _ in range(ROUNDS):  # in turn, so that a slow moment of the machine falls on all
            for run in best.values():
                run.timed()
    axes.set(yscale="log", xlim=(0.85, 1), xlabel="recall@10", ylabel="queries a second", title=task.metric)
    axes.legend(frameon=False)
    return [
        {
            "index": name,
            "settings": f"{run.built.shape}, {run.built.knob} {run.setting:g}",
            "recall@10": run.recall,
            "queries/s": run.rate,
            "foldin is faster by": best["foldin"].rate / run.rate,
            "build, s": run.built.seconds,
        }
        for name, run in best.items()
    ]


def main() -> None:
    parser = options(__doc__, data=False)
    parser.add_argument("--million", action="store_true", help="a million generated vectors instead")
    peers = [name for name in LIBRARIES if name != "foldin"]
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="compare with these only")
    arguments = parser.parse_args()
    name = "index-million" if arguments.million else "index"
    tasks = vectors.generated(1_000_000) if arguments.million else vectors.complete_journey()
    with plot(arguments.out, name, panels=len(tasks)) as panels, threadpool_limits(THREADS):
        tables = {
            task.title: compare(task, ["foldin", *arguments.peers], axes)
            for task, axes in zip(tasks, panels, strict=True)
        }
    publish(arguments.out, name, tables)


if __name__ == "__main__":
    main()
