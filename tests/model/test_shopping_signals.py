"""The shopping kernels against slow NumPy versions."""

import numpy as np
import pytest

from foldin.model.shopping import Network, Shopping, ShoppingNetworks
from foldin.model.shopping.signals import NAMES, SCALES, read_signals, scratch_for, shopper_of
from tests.ranking.shops import apply, interactions, orders, untrained

DAY, ITEMS, USERS = 86_400, 30, 40


@pytest.fixture(scope="module")
def shop():
    """Orders a week apart, so that no user's weight is capped. `held[b, i]` is 1 if order b has item i."""
    rng = np.random.default_rng(0)
    held = rng.random((240, ITEMS)) < 0.15
    held[:, 0] |= ~held.any(axis=1)
    baskets = [
        (f"u{b % USERS}", 1.7e9 + 7 * DAY * b / USERS, [f"i{i}" for i in np.flatnonzero(row)])
        for b, row in enumerate(held)
    ]
    items = [{"id": f"i{i}", "features": {"a": f"a{i % 3}", "b": f"b{i % 10}"}} for i in range(ITEMS)]
    snapshot = apply(untrained(items), orders(baskets))
    snapshot.shopping = Shopping.build(snapshot.corpus, ShoppingNetworks())
    return snapshot, held.astype(float), np.array([time for _, time, _ in baskets])


def test_signals_are_the_logarithms_of_plain_counts(shop):
    snapshot, held, times = shop
    corpus, counts, cart = snapshot.corpus, snapshot.shopping.counts, [4, 7]
    shopper = shopper_of(corpus, np.array(cart, np.int32), corpus.user_row("u3"))

    rows, signals = read_signals(counts, corpus, shopper, np.arange(ITEMS, dtype=np.int32), False)

    sizes = held.sum(axis=1)
    decays = 0.5 ** ((sizes.sum() - sizes.cumsum()) / (0.3 * 4_000))
    weighted = held * (decays / np.sqrt(sizes) * (sizes > 1))[:, None]
    chances = (weighted.T @ held / (weighted.sum(axis=0) + 0.5)[:, None])[cart]
    features = np.column_stack([np.eye(size)[np.arange(ITEMS) % size] * np.log1p(size) for size in (3, 10)])
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    own, days = held[3::USERS], (times.max() - times[3::USERS]) / DAY
    expected = {
        "chance": chances.mean(axis=0),
        "agreement": np.sqrt(chances).mean(axis=0),
        "like_cart": features @ features[cart].mean(axis=0),
        "sales": held.sum(axis=0),
        "steady_sales": decays @ held,
        "visits": own.sum(axis=0),
        "visits_by_month": 0.5 ** (days / 30) @ own,
        "visits_of_last_2": 0.5 ** (np.arange(len(own))[::-1] / 2) @ own,
        "days_since_first": (own * days[:, None]).max(axis=0),
        "visit_size": np.full(ITEMS, own.sum() / len(own)),
    }
    for name, values in expected.items():
        at = NAMES.index(name)
        assert signals[at, :ITEMS] == pytest.approx(np.log2(1 + SCALES[at] * values[rows]), abs=0.01), name
    scratch = scratch_for(counts)
    assert not any(array.any() for array in (scratch.votes, scratch.slots, scratch.profiles))


@pytest.mark.parametrize("type", ["purchase", "view"])
def test_a_new_basket_counts_each_item_once_whatever_else_happened_meanwhile(type):
    baskets = [[0, 1], [1, 0, 3, 1], [2, 0, *[2] * 9], [0, 0], [3, 4]]
    snapshot = untrained([{"id": f"i{i}"} for i in range(ITEMS)])
    for user, basket in enumerate(baskets):
        for at, item in enumerate(basket):
            line = orders([(f"u{user}", DAY, [f"i{item}"])], type)
            line.times += 600 * at
            apply(snapshot, line, interactions([(f"u{user}", "i9", "impression")] * 50, line.times[0] + 1))
    corpus, counts = snapshot.corpus, snapshot.shopping.counts
    shopper = shopper_of(corpus, np.zeros(1, np.int32), corpus.user_row("u1"))

    rows, signals = read_signals(counts, corpus, shopper, np.arange(ITEMS, dtype=np.int32), False)

    held = np.array([np.isin(np.arange(ITEMS), basket) for basket in baskets], float)
    sizes = held.sum(axis=1)
    weights = held[:, 0] * (sizes > 1) / np.sqrt(sizes)
    for name, values in {"chance": weights @ held / (weights.sum() + 0.5), "sales": held.sum(axis=0)}.items():
        at = NAMES.index(name)
        assert signals[at, :ITEMS] == pytest.approx(np.log2(1 + SCALES[at] * values[rows]), abs=0.01), name
    assert not scratch_for(counts).slots.any()


def test_a_network_is_a_linear_part_and_one_layer_of_relus():
    rng = np.random.default_rng(0)
    linear, hidden, output, signals = (
        rng.standard_normal(shape, np.float32)
        for shape in (len(NAMES) + 1, (5, len(NAMES) + 1), 5, (len(NAMES), 64))
    )
    inputs = np.vstack((signals, np.ones(64)))

    scores = Network(linear, hidden, output).score(signals, 50)

    assert scores == pytest.approx((linear @ inputs + output @ np.maximum(hidden @ inputs, 0))[:50], abs=1e-3)
