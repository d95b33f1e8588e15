import numpy as np
import pytest
import scipy.sparse

from foldin.index import exact, top_n
from tests.index.data import true_scores


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(exact, "QUERY_BLOCK", 16)
    monkeypatch.setattr(exact, "ROW_BLOCK", 150)


def slow_top_n(scores, n):
    padded = np.pad(scores, [(0, 0), (0, n)], constant_values=-np.inf)
    rows = np.argsort(-padded, axis=1, kind="stable")[:, :n]
    best = np.take_along_axis(padded, rows, axis=1)
    return np.where(best == -np.inf, -1, rows), best


@pytest.mark.parametrize("seed", range(30))
def test_results_equal_a_full_sort_with_ties_going_to_the_lower_row(seed):
    random = np.random.default_rng(seed)
    count, asked, n = random.choice([0, 1, 64, 700]), random.choice([0, 1, 50]), random.choice([1, 10, 90])
    # Small whole numbers: every score is exact, and many tie.
    vectors, queries = random.integers(-3, 4, (count, 5)), random.integers(-3, 4, (asked, 5))
    biases, allowed = random.integers(-2, 3, count), random.random(count) < random.choice([0.05, 1])
    extra = random.integers(0, 3, (asked, count)) * (seed % 2)
    excluded = [random.integers(0, count + 5, random.integers(0, 200)) for _ in range(asked)]
    scores = true_scores(queries, vectors, "dot", biases) + extra
    scores[:, ~allowed] = -np.inf
    for query, rows in enumerate(excluded):
        scores[query, rows[rows < count]] = -np.inf

    def add_extra(block, some, rows):
        block += extra[some, rows]

    found = top_n(
        queries,
        vectors,
        n,
        biases=biases,
        allowed=allowed,
        excluded=(np.cumsum([0, *map(len, excluded)]), np.concatenate([np.zeros(0, int), *excluded])),
        adjust=add_extra if seed % 2 else None,
        threads=1 + seed % 3,
    )

    for ours, expected in zip(found, slow_top_n(scores, n), strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_cosine_ignores_length_and_counts_a_zero_vector_as_zero():
    rows, scores = top_n([[5, 0]], [[-1, 0], [0, 0], [30, 40], [0.1, 0]], 4, metric="cosine")

    assert rows.tolist() == [[3, 2, 1, 0]]
    np.testing.assert_allclose(scores, [[1, 0.6, 0, -1]], rtol=1e-6)


def test_an_adjustment_sees_the_biases_and_cannot_bring_back_a_row():
    seen = scipy.sparse.csr_matrix([[1, 0, 0, 0]])

    def negate(block, some, rows):
        block *= -1

    rows, scores = top_n(
        [[1]],
        [[1], [2], [3], [4]],
        3,
        biases=[0, 0, 10, 0],
        allowed=np.array([True, False, True, True]),
        excluded=(seen.indptr, seen.indices),
        adjust=negate,
    )

    assert rows.tolist() == [[3, 2, -1]]
    assert scores.tolist() == [[-4, -13, -np.inf]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"queries": np.ones((1, 3))}, r"queries must have shape \(any, 2\)"),
        ({"allowed": np.ones(1, bool)}, "1 entries for 2 rows"),
        ({"excluded": ([0, 1], [0])}, "indptr of 3"),
        ({"excluded": ([0, 1, 5], [0])}, "within its indices"),
        ({"excluded": ([0, 1, 1], [-1])}, "excluded rows must lie in"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        top_n(**{"queries": np.eye(2), "vectors": np.eye(2), "n": 1, **arguments})
