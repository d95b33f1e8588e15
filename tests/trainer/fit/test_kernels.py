"""Training's kernels, against slow NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest

from foldin.arrays.csr import Csr, bounds_of
from foldin.model.encoders.order import DECAYS, OrderNetwork
from foldin.model.events import Events
from foldin.model.terms import neighbours
from foldin.trainer.kernels import order, softmax, softmax_passes
from foldin.trainer.kernels.item_updates import ItemData, new_batch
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

    lists = neighbours.find_neighbours([(Events(users, items, ones, ages), ones)], 20, threads)

    weights = np.zeros(touched.shape)
    weights[touched] = 0.5 ** (ages / neighbours.HALF_LIFE) / np.mean(0.5 ** (ages / neighbours.HALF_LIFE))
    counts = 1 + weights.sum(axis=0)
    walk = (touched * touched.sum(axis=1, keepdims=True).clip(1) ** -0.7).T @ weights
    walk *= np.outer(counts**-0.9, counts**-0.6) * (1 - np.eye(20))
    best = np.argsort(-walk, axis=1)[:, :5]
    kept = np.take_along_axis(walk, best, 1)
    assert lists.indices.tolist() == best.ravel().tolist()
    np.testing.assert_allclose(lists.weights, kept.ravel() / kept.mean(), rtol=1e-4)


def twin_order_loss(rows, network, items, begins, windows, negatives, corrections):
    vectors, loss, steps = unit(rows), 0, np.cumsum(begins)
    for user_start, start, first, stop in windows:
        for at in range(first, stop):
            past = [k for k in range(start, at) if steps[k] < steps[at]]
            sums = DECAYS[:, None] ** (steps[at] - 1 - steps[past]) @ vectors[items[past]]
            mixed = unit(sums).ravel() @ network[0]
            logits = (
                order.INVERSE_TEMPERATURE
                * vectors
                @ unit(mixed + np.maximum(mixed @ network[1], 0) @ network[2])
            )
            others = (logits[negatives] + corrections)[~np.isin(negatives, items[user_start : at + 1])]
            loss += np.log(np.exp(others).sum() + np.exp(logits[items[at]])) - logits[items[at]]
    return loss


def test_an_order_step_follows_the_gradient_of_the_twins_loss(monkeypatch):
    monkeypatch.setattr(order, "HIDDEN_DROPOUT", -1e-9)
    rng, count, none = np.random.default_rng(0), 12, np.zeros(0, np.int32)
    table = np.zeros((count, softmax_passes.row_width(DIM)), np.float32)
    table[:, :DIM], table[:, DIM + 1 : DIM + 3] = rng.standard_normal((count, DIM)), 1e8
    slots, rates = np.arange(count, dtype=np.int32), np.full(count, 100, np.float32)
    catalogue = ItemData(
        slots, Csr(np.zeros(count + 1, np.int64)), slots * 0 - 1, np.zeros((0, 0), np.float32), none, rates
    )
    example = (
        np.int32([0, 1, 2, 3, 1, 4, 5, 6, 7, 8]),
        np.bool_([1, 1, 0, 1, 1, 1, 1, 1, 0, 1]),
        np.array([[0, 0, 1, 5], [5, 6, 7, 10]]),
        np.array([1, 5, 8, 9, 10, 11]),
        rng.random(6, np.float32),
    )
    network, gradients = OrderNetwork.initial(DIM, rng), []
    adam = SimpleNamespace(step=lambda layers, rate: gradients.extend(layers))
    data, before = order.OrderData(catalogue, *example[:2]), table[:, :DIM].astype(float)

    stepper = order.OrderStepper(table, data, new_batch(table, catalogue, count), network, adam, 0)
    loss = stepper.step(*example[2:], 1.0)

    assert loss == pytest.approx(twin_order_loss(before, network, *example), rel=1e-3)
    point = [before, *(layer.astype(float) for layer in network)]
    for at, gradient in enumerate([(before - table[:, :DIM]) * 100, *gradients]):
        nudge = 1e-6 * rng.standard_normal(gradient.shape)
        losses = []
        for sign in (1, -1):
            rows, *layers = (part + sign * nudge if k == at else part for k, part in enumerate(point))
            losses.append(twin_order_loss(rows, layers, *example))
        assert np.vdot(gradient, nudge) == pytest.approx((losses[0] - losses[1]) / 2, rel=0.02)
