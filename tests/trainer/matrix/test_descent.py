"""The kernels, beside slow NumPy versions."""

import numba
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from foldin.arrays.csr import Csr
from foldin.trainer.kernels.descent import (
    Descent,
    Objective,
    Side,
    losses,
    new_table,
    row_width,
    vectors,
)
from tests.trainer.matrix.planted import DIM

RATE = 0.1
DRAWN = 9  # the only candidate, so that every draw is known in advance


def trained_table(rng, features, dim):
    table = new_table(features, dim)
    end = -(-dim // 8) * 8
    table[:, :dim] = rng.normal(0, 0.3, (features, dim))
    table[:, end] = rng.normal(0, 0.3, features)
    table[:, end + 1 : end + 3] = rng.uniform(1, 3, (features, 2))
    return table


def listed(dense):
    matrix = sparse.csr_array(dense)
    return Csr(matrix.indptr, matrix.indices, matrix.data)


def twin_slopes(loss, weights, own, drawn):
    """(term, slope) in the order of updates; the term is None for the drawn item."""
    signs = np.sign(weights)
    if loss == "logistic":
        others = np.tile(-np.maximum(weights, 0) * expit(drawn), 2)
        return [*enumerate(weights * expit(-signs * own)), *((None, slope) for slope in others)]
    margins = signs * (own - drawn)
    slopes = weights * (expit(-margins) if loss == "bpr" else np.log(49) * (margins < 1))
    return [*enumerate(slopes), *((None, -slope) for slope in slopes)]


def twin_step(loss, dim, l2, tables, user, items, rows, weights):
    end = -(-dim // 8) * 8
    users_table, items_table = (table.astype(np.float64) for table in tables)

    def move(table, features, gradient, bias_gradient, steps):
        for feature in np.flatnonzero(features):
            row, weight = table[feature], features[feature]
            row[end + 1] += np.mean((weight * gradient) ** 2) / (1 if loss == "logistic" else steps)
            row[end + 2] += (weight * bias_gradient) ** 2
            rate, bias_rate = RATE / np.sqrt(row[end + 1 : end + 3])
            row[:dim] += rate * (weight * gradient - l2 * steps * row[:dim])
            row[end] += bias_rate * (weight * bias_gradient - l2 * steps * row[end])

    taste, sums = user @ users_table, items @ items_table
    scores = sums[:, :dim] @ taste[:dim] + sums[:, end] + taste[end]
    gradient, bias_gradient = np.zeros(dim), 0
    for term, slope in twin_slopes(loss, weights, scores[rows], scores[DRAWN]):
        item = DRAWN if term is None else rows[term]
        if slope:
            move(items_table, items[item], slope * taste[:dim], slope, 1)
            gradient, bias_gradient = gradient + slope * sums[item, :dim], bias_gradient + slope
    move(users_table, user, gradient, bias_gradient, len(rows))
    return users_table, items_table


@pytest.mark.parametrize("loss", ["logistic", "bpr", "warp"])
@pytest.mark.parametrize(("dim", "described", "l2"), [(DIM, False, 0), (16, True, 0), (19, True, 0.1)])
def test_a_step_equals_its_numpy_twin(loss, dim, described, l2):
    rng = np.random.default_rng(dim)
    tables = trained_table(rng, 10, dim), trained_table(rng, 10, dim)
    users, items = (
        (rng.normal(size=(2, 10, 10)) * (rng.random((2, 10, 10)) < 0.5)) if described else [np.eye(10)] * 2
    )
    rows, weights = np.array([4, 0, 7, 2, 5, 1]), np.array([1, -1, 2.5, 0.5, -3, 1])
    expected = twin_step(loss, dim, l2, tables, users[3], items, rows, weights)
    sides = [
        Side(table, listed(dense) if described else None)
        for table, dense in zip(tables, (users, items), strict=True)
    ]

    Descent(
        Objective(loss, dim, RATE, l2, 2), *sides, np.full(6, 3), rows, weights, np.full(50, DRAWN)
    ).epoch(0)

    for table, twin in zip(tables, expected, strict=True):
        np.testing.assert_allclose(table, twin, rtol=2e-3, atol=2e-4)


def test_warp_weighs_a_pair_by_the_tries_it_took_to_find():
    apply = numba.njit(lambda *arguments: losses.warp(arguments[0], arguments[1], arguments[2], arguments[3]))
    rng = np.random.default_rng(0)
    each, spare = losses.draws("warp", None, np.ones(8))
    total = 8 + 8 * each + spare
    for _ in range(50):
        weights = rng.choice([-1, 1, 2], 8).astype(np.float32)
        scores, usable = rng.normal(size=64).astype(np.float32), (rng.random(64) < 0.8).astype(np.float32)
        scores[:8] += 2 * np.sign(weights)
        terms = losses.BlockScratch(scores, usable, np.zeros(64, np.float32), np.zeros(64, np.uint32), scores)
        expected = np.zeros(64)
        for at, weight in enumerate(weights):
            for tries, drawn in enumerate(range(8 + each * at, 18 + each * at), 1):
                if usable[drawn] and np.sign(weight) * (scores[at] - scores[drawn]) < 1:
                    expected[[at, drawn]] += weight * np.log(999 // tries) * np.array([1, -1])
                    break

        apply(weights, np.uint64(total), losses.warp_weights(1000), terms)

        np.testing.assert_allclose(terms.slopes, expected, atol=1e-4)


def block_scratch(scores):
    padded = np.pad(np.float32(scores), (0, 32))
    return losses.BlockScratch(
        padded, np.ones_like(padded), 0 * padded, np.zeros(len(padded), "u4"), 0 * padded
    )


def test_kos_weighs_each_positive_by_how_often_sampling_would_pick_it():
    apply = numba.njit(lambda weights, table, scratch: losses.weigh_by_order(weights, table, scratch))
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(size=8), np.float32([1, 1, -2, 1, 1, 1, 1, 1])
    samples = rng.choice(np.flatnonzero(weights > 0), (50_000, 7))
    fourth_best = np.take_along_axis(samples, np.argsort(-scores[samples]), 1)[:, 3]
    expected = np.where(weights > 0, 7 * np.bincount(fourth_best, minlength=8) / len(samples), weights)

    apply(weights, losses.kos_weights(8), scratch := block_scratch(scores))

    np.testing.assert_allclose(scratch.weights[:8], expected, atol=0.04)


def test_climf_follows_the_gradient_of_its_bound():
    def bound(moved):
        own, drawn = moved[:5], moved[5:]
        ranks = 0.5 + expit(scores[:5] - scores[:5, None]).sum(axis=1)
        pairs = losses.CLIMF_PAIRS * np.log(expit(own[:, None] - own)).mean(axis=1)
        return ranks**-2 / np.mean(ranks**-2) @ (np.log(expit(own - drawn)) + pairs)

    scores = np.random.default_rng(0).normal(size=10)
    scratch = block_scratch(scores)

    numba.njit(lambda weights, scratch: losses.climf(weights, scratch))(np.ones(5, np.float32), scratch)

    expected = [(bound(scores + step) - bound(scores - step)) / 2e-5 for step in 1e-5 * np.eye(10)]
    np.testing.assert_allclose(scratch.slopes[:10], expected, atol=1e-3)


def test_exactly_the_rows_of_a_shared_table_that_take_part_change():
    table = new_table(12, DIM)
    described = np.eye(12)
    described[5, 11] = 1
    users, items = Side(table), Side(table, listed(described))

    Descent(
        Objective("bpr", DIM), users, items, np.array([1, 0]), np.array([5, 6]), np.ones(2), np.array([8])
    ).epoch(0)

    assert np.flatnonzero(table.any(axis=1)).tolist() == [0, 1, 5, 6, 8, 11]


def test_what_a_user_knows_is_never_their_negative():
    users, items = new_table(1, DIM), new_table(30, DIM)
    known = np.zeros(10, int), np.arange(10, 20)
    samples = np.zeros(10, int), np.arange(10), np.ones(10)
    descent = Descent(Objective("bpr", DIM), Side(users), Side(items), *samples, 30, known)

    for seed in range(30):
        descent.epoch(seed)

    assert np.sign(vectors(items, DIM)[1]).tolist() == [1] * 10 + [0] * 10 + [-1] * 10


@pytest.mark.parametrize("idle_rows", [0, 9000])
def test_threads_lose_none_of_their_private_updates(idle_rows):
    """With a tiny rate every slope stays at 1/2, so an accumulator counts the updates that reached it."""
    rng = np.random.default_rng(0)
    users, items = new_table(500, DIM), new_table(3000 + idle_rows, DIM)
    samples = rng.integers(500, size=120_000), rng.integers(3000, size=120_000), rng.choice([-1, 1], 120_000)
    items[:, 17:19] = 1
    descent = Descent(Objective("logistic", DIM, 1e-9), Side(users), Side(items), *samples, 3000, threads=2)

    descent.epoch(0)
    descent.epoch(1)

    counted = np.isclose((items[:3000, 18] - 1) * 4, 2 * np.bincount(samples[1]), atol=0.01)
    assert counted.mean() > 0.95  # without locks, a few may collide


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"user_rows": np.array([3])}, "user rows run from 3"),
        ({"item_rows": np.array([-1])}, "item rows run from -1"),
        ({"candidates": 4}, "item rows run from 3"),
        ({"candidates": 0}, "no candidates"),
        ({"weights": np.array([np.nan])}, "NaN"),
        ({"weights": np.ones(2)}, "equally many"),
        ({"users": Side(np.zeros((3, row_width(DIM))))}, "float32"),
    ],
)
def test_what_would_go_out_of_bounds_is_refused(change, message):
    side, rows = Side(new_table(3, DIM)), np.array([0])
    fine = {
        "users": side,
        "items": side,
        "user_rows": rows,
        "item_rows": rows,
        "weights": np.ones(1),
        "candidates": 3,
    }

    with pytest.raises(ValueError, match=message):
        Descent(Objective("bpr", DIM), **fine | change)
