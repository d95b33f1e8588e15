from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from foldin.arrays import packing
from foldin.index import Forest, building
from foldin.index.nodes import BUILT, LEAF_LIMIT
from foldin.index.splits import halve
from tests.index.data import DISTRIBUTIONS, clustered, recall, true_scores

both_metrics = pytest.mark.parametrize("metric", ["cosine", "dot"])


def leaves_under(trees, node, depth=0):
    """(depth, rows) of each leaf, found by following the links."""
    start = trees.nodes.starts[node]
    children = trees.slots.children[start : start + trees.nodes.sizes[node]]
    if trees.nodes.heights[node] == 0:
        return [(depth, children)]
    return [leaf for child in children for leaf in leaves_under(trees, child, depth + 1)]


@both_metrics
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_default_effort_finds_95_percent_of_the_best_ten(name, metric):
    vectors, queries = np.split(DISTRIBUTIONS[name](np.random.default_rng(0), 8300), [8000])
    forest = Forest.build(vectors, metric)

    answers = [forest.query(query)[0] for query in queries]

    assert recall(answers, true_scores(queries, vectors, metric), 10) >= 0.945


@both_metrics
@pytest.mark.parametrize("with_samples", [False, True])
def test_queries_unlike_the_rows_keep_their_recall(metric, with_samples):
    random = np.random.default_rng(1)
    vectors = clustered(random, 8000) * random.lognormal(0, 0.3, (8000, 1))
    samples, queries = np.split(5 * random.standard_normal((600, 32)) + 2, 2)
    forest = Forest.build(vectors, metric, queries=samples if with_samples else None)

    answers = [forest.query(query)[0] for query in queries]

    assert recall(answers, true_scores(queries, vectors, metric), 10) >= 0.945


def test_recall_rises_with_effort_to_all_rows():
    vectors, queries = np.split(np.random.default_rng(2).standard_normal((10200, 12)), [10000])
    forest, scores = Forest.build(vectors), true_scores(queries, vectors, "cosine")

    low, usual, high = (
        recall([forest.query(query, effort=effort)[0] for query in queries], scores, 10)
        for effort in (0.2, 1, float("inf"))
    )

    assert low < usual < high
    assert high >= 0.999


@both_metrics
def test_scores_are_exact_and_descend(metric):
    vectors = clustered(np.random.default_rng(3), 3000, dim=19)

    rows, scores = Forest.build(vectors, metric).query(3 * vectors[5], n=200)

    assert len(rows) == 200
    np.testing.assert_allclose(
        scores, true_scores(3 * vectors[5], vectors, metric)[rows], rtol=1e-4, atol=1e-5
    )
    assert (np.diff(scores) <= 0).all()


@both_metrics
@pytest.mark.parametrize("value", [0.0, 1.5])
def test_identical_vectors_give_balanced_trees_with_bounded_leaves(metric, value):
    forest = Forest.build(np.full((9000, 8), value), metric)

    depths, leaves = zip(*leaves_under(forest.trees, BUILT), strict=True)

    assert len(set(depths)) == 1
    assert LEAF_LIMIT // 2 <= min(map(len, leaves)) <= max(map(len, leaves)) <= LEAF_LIMIT
    assert sorted(np.concatenate(leaves)) == list(range(9000))
    rows, scores = forest.query(np.ones(8))
    assert len(set(rows)) == 10
    np.testing.assert_allclose(scores, 8 * value if metric == "dot" else bool(value), rtol=1e-5)


def test_taller_trees_take_over_when_there_would_be_too_many(monkeypatch):
    monkeypatch.setattr(building, "MOST_TREES", 8)
    vectors, queries = np.split(clustered(np.random.default_rng(4), 20200), [20000])

    forest = Forest.build(vectors)

    assert {depth for depth, _ in leaves_under(forest.trees, BUILT)} == {3}
    assert recall([forest.query(q)[0] for q in queries], true_scores(queries, vectors, "cosine"), 10) >= 0.945


def test_a_split_is_at_the_median():
    points = np.random.default_rng(5).exponential(size=(101, 1)).astype(np.float32)

    order, bounds = halve(points, 100, np.random.default_rng(0))

    low, high = sorted(np.split(points[order, 0], bounds[1:-1]), key=min)
    assert bounds.tolist() == [0, 50, 101]
    assert low.max() < high.min()


@both_metrics
@pytest.mark.parametrize("count", [0, 1, 2, 9, 65])
@pytest.mark.parametrize("dim", [0, 1, 3, 16])
def test_a_small_forest_returns_every_row(metric, count, dim):
    vectors = np.random.default_rng(6).standard_normal((count, dim))

    rows, scores = Forest.build(vectors, metric).query(np.ones(dim), n=10**12)

    assert sorted(rows) == list(range(count))
    np.testing.assert_allclose(scores, np.sort(true_scores(np.ones(dim), vectors, metric))[::-1], atol=1e-5)


@both_metrics
def test_a_zero_query_scores_zero_and_zero_rows_can_be_asked_for(metric):
    forest = Forest.build(clustered(np.random.default_rng(7), 2000), metric)

    assert forest.query(np.zeros(32), effort=np.inf)[1].tolist() == [0] * 10
    assert len(forest.query(np.ones(32), n=0)[0]) == 0


@both_metrics
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_scale_of_the_vectors_does_not_matter(metric, scale):
    vectors, queries = np.split(clustered(np.random.default_rng(8), 3200) * scale, [3000])
    forest = Forest.build(vectors, metric)

    assert recall([forest.query(q)[0] for q in queries], true_scores(queries, vectors, metric), 10) >= 0.945


def test_the_seed_alone_decides_the_forest():
    vectors = clustered(np.random.default_rng(9), 6000)

    one, threaded, other = (
        packing.dumps(Forest.build(vectors, threads=threads, seed=seed))
        for threads, seed in [(1, 0), (3, 0), (1, 1)]
    )

    assert one == threaded != other


def test_threads_get_the_answers_that_one_thread_gets():
    vectors = clustered(np.random.default_rng(10), 6000)
    forest = Forest.build(vectors)

    def answer(row):
        return forest.query(vectors[row], n=5 + row % 90)[0].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, range(2000))) == [answer(row) for row in range(2000)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vectors": np.ones(4)}, r"vectors must have shape \(any, any\), not \(4,\)"),
        ({"vectors": [[1, 2], [3, np.nan]]}, r"vectors\[1, 1\] is nan"),
        ({"vectors": [[1e300, 2]]}, r"vectors\[0, 0\] is 1e\+300"),
        ({"vectors": [["a"]]}, "real numbers"),
        ({"metric": "euclidean"}, "euclidean"),
        ({"threads": 0}, "threads"),
        ({"queries": np.ones((5, 3))}, r"queries must have shape \(any, 2\)"),
    ],
)
def test_a_bad_build_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        Forest.build(**{"vectors": np.ones((3, 2)), **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vector": [1, 2, 3]}, r"shape \(2,\)"),
        ({"vector": [np.nan, 1]}, "finite"),
        ({"vector": [1, -np.inf]}, "finite"),
        ({"n": -1}, "at least 0"),
        ({"n": 2.5}, "whole number"),
        ({"effort": 0}, "effort"),
        ({"effort": np.nan}, "effort"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        Forest.build(np.eye(2)).query(**{"vector": [1, 0], **arguments})
