"""Training's kernels, against slow NumPy."""

import numpy as np
import pytest

from foldin.arrays.csr import Csr, bounds_of
from foldin.model.events import Events
from foldin.model.terms import neighbours
from foldin.trainer.kernels import softmax, softmax_passes
from foldin.trainer.kernels.item_updates import ItemData
from foldin.trainer.kernels.softmax import SoftmaxData

DIM, ITEMS, USERS, ENTRIES, INVERSE_TEMPERATURE = 5, 6, 3, 2, 3.0
# The table's rows: items, two item features, users' features, and the projection.
FEATURES, FIRST_USER, FIRST_ENTRY = ITEMS, ITEMS + 2, ITEMS + 2 + USERS


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def twin_loss(rows, data, context):
    sums, catalogue = rows[:ITEMS] + 0.7 * rows[FEATURES + np.arange(ITEMS) % 2], data.catalogue
    sums[catalogue.dense_rows >= 0] += catalogue.dense @ rows[FIRST_ENTRY:]
    vectors, loss = unit(sums[:, :DIM]), 0
    for user in range(USERS):
        span = slice(data.bounds[user], data.bounds[user + 1])
        items, strengths, shown = data.items[span], data.strengths[span], context[user, :3] != 0
        query = unit(rows[FIRST_USER + user, :DIM] + strengths[shown] @ vectors[items[shown]])
        logits = INVERSE_TEMPERATURE * vectors @ query + sums[:, DIM] + data.corrections
        logits[items] += 1.5 * (strengths < 0) - data.corrections[items]
        surprises = np.log(np.exp(np.delete(logits, items[shown])).sum()) - logits[items[~shown]]
        loss += np.count_nonzero(~shown) ** -0.3 * data.targets[span][~shown] @ surprises
    return loss


@pytest.mark.parametrize("seed", range(3))
def test_a_softmax_step_follows_the_gradient_of_the_twins_loss(seed):
    rng = np.random.default_rng(seed)
    table = np.zeros((FIRST_ENTRY + ENTRIES, softmax_passes.row_width(DIM)), np.float32)
    table[:, : DIM + 1] = rng.standard_normal((len(table), DIM + 1))
    table[:, DIM + 1 : DIM + 3] = 1e6  # so full that a step is the gradient times the rate over 1,000
    strengths = np.float32([1, 2, 1, 1, -0.5, 1, 1, 1, 2])
    catalogue = ItemData(
        np.arange(ITEMS, dtype=np.int32),
        Csr.of(np.arange(ITEMS + 1), FEATURES + np.arange(ITEMS) % 2, np.full(ITEMS, 0.7)),
        np.int32([0, -1, 1, 2, -1, 3]),
        rng.standard_normal((4, ENTRIES), np.float32),
        np.arange(FIRST_ENTRY, len(table), dtype=np.int32),
        np.full(len(table), 100, np.float32),
    )
    data = SoftmaxData(
        catalogue,
        Csr.of(np.arange(USERS + 1), FIRST_USER + np.arange(USERS), np.ones(USERS)),
        bounds_of(np.full(USERS, 3)),
        np.int32([0, 1, 2, 2, 3, 4, 4, 5, 0]),
        strengths,
        np.maximum(strengths, 0),
        rng.random(ITEMS, np.float32),
    )
    plan, visits = softmax_passes.plan_batches(data.bounds, INVERSE_TEMPERATURE, 0)
    plan = plan._replace(users=USERS, splits=1, dropout=np.float32(0))
    before, work = table[:, : DIM + 1].astype(float), softmax_passes.new_workspace(table, data, plan)

    softmax.run(table, data, plan, work, visits, seed)

    gradient = np.zeros_like(before)
    for place in np.ndindex(before.shape):
        nudge = np.zeros_like(before)
        nudge[place] = 1e-5
        losses = [twin_loss(before + sign * nudge, data, work.context) for sign in (1, -1)]
        gradient[place] = (losses[0] - losses[1]) / 2e-5
    steps = (before - table[:, : DIM + 1]) * 1_000 / [*[100] * DIM, 0.3]
    np.testing.assert_allclose(steps, gradient, atol=5e-3)


@pytest.mark.parametrize("threads", [1, 2])
def test_neighbours_are_the_best_of_the_dense_random_walk(monkeypatch, threads):
    monkeypatch.setattr(neighbours, "LONGEST_LIST", 5)
    rng = np.random.default_rng(0)
    touched = rng.random((40, 20)) < 0.3
    users, items = (np.int32(column) for column in touched.nonzero())
    ages, ones = rng.random(len(users), np.float32), np.ones(len(users), np.float32)

    lists = neighbours.find_neighbours(Events(users, items, ones, ages), ones, 20, threads)

    weights = np.zeros(touched.shape)
    weights[touched] = 0.5 ** (ages / neighbours.HALF_LIFE) / np.mean(0.5 ** (ages / neighbours.HALF_LIFE))
    counts = 1 + weights.sum(axis=0)
    walk = (touched * touched.sum(axis=1, keepdims=True).clip(1) ** -0.7).T @ weights
    walk *= np.outer(counts**-0.9, counts**-0.6) * (1 - np.eye(20))
    best = np.argsort(-walk, axis=1)[:, :5]
    kept = np.take_along_axis(walk, best, 1)
    assert lists.indices.tolist() == best.ravel().tolist()
    np.testing.assert_allclose(lists.weights, kept.ravel() / kept.mean(), rtol=1e-4)
