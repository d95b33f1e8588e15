"""Fitting the shopping networks on a split by time.

Baskets before the split are counted as a snapshot counts them. Each later basket is an example: part of it is
the cart, and the rest are the items to find. The loss is logistic, with each item that was found weighted by
what it would add to the example's NDCG, so that the networks learn expected gain.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from foldin.arrays import Array
from foldin.arrays.csr import paired
from foldin.arrays.spill import release_pages
from foldin.data.changes import NewInteractions, PutItems
from foldin.data.corpus import Corpus
from foldin.model.shopping import Network, Shopping, ShoppingNetworks
from foldin.model.shopping.baskets import Baskets, read_baskets
from foldin.model.shopping.companions import RARITY_PRIOR
from foldin.model.shopping.counts import SALES, BasketCounts
from foldin.model.shopping.habits import RECENT_EVENTS
from foldin.model.shopping.network import repeats_prior, together_prior
from foldin.model.shopping.signals import NAMES, Shopper, read_signals

# The constants below were chosen on Online Retail and Complete Journey.
LATE_BASKETS, LEAST_LATE_SHARE, MOST_LATE_SHARE = 2_000, 0.1, 0.3
FEWEST_BASKETS = 100  # usable late ones, below which a prior stands
LINES_PER_EXAMPLE, FEWEST_EXAMPLES, MOST_EXAMPLES = 70, 600, 5_000
SESSION_EFFORT = 0.3  # sessions get fewer examples, because the model itself learns from them
CART_SIZES, SHOPPERS_CART_SIZES = (1, 1, 2, 3, 3, 5), (0, 0, 0, 1, 3, 3)
NEW_CART_SHARE = 0.05  # of the carts, whose items' own baskets are hidden
REGULARS_POWER = 0.7  # a basket is drawn by its user's number of late baskets to minus this power
NEGATIVES = 50  # for each example
# All the items that are no candidates together count as this many. That teaches a network to rank the whole
# catalogue, but spends most of it on the top.
OUTSIDE_ITEMS = 150
OUTSIDE_STEP, RANDOM_ITEMS = 4, 24  # one cart in so many also draws this many of them
# One row in so many is repeated, at this weight, as if its item had never sold.
UNSOLD_STEP, UNSOLD_WEIGHT = 8, 0.06
RARE_REPEATS, NO_REPEATS_WEIGHT = 0.005, -8.0  # a share of all lines, and what `had` then weighs
HIDDEN_UNITS, BATCH, LEARNING_RATE, DECAY = 24, 512, 0.01, 0.02
ROWS_PER_STEP, FEWEST_STEPS = 90, 400
LEAST_SPREAD = 0.5  # a signal that hardly varies is not magnified when it is standardised
QUESTIONS_PER_RELEASE = 256  # each pages in the events of another user
_IDEAL = 1 / np.log2(np.arange(2, 12))


class _Question(NamedTuple):
    shopper: Shopper
    wanted: Array
    gains: Array


class _Examples(NamedTuple):
    signals: Array  # by row and signal
    weights: Array
    found: Array  # whether the row's item was in the basket


def _draw(
    baskets: Baskets, usable: Array, count: int, random: np.random.Generator
) -> Iterator[tuple[int, Array]]:
    """Baskets, each with its items in random order."""
    users = baskets.users[usable]
    chances = np.bincount(users)[users] ** -REGULARS_POWER
    for basket in random.choice(usable, count, p=chances / chances.sum()).tolist():
        yield basket, random.permutation(baskets.lines.row(basket))


def _cart_questions(
    counts: BasketCounts, drawn: Iterator[tuple[int, Array]], random: np.random.Generator
) -> Iterator[_Question]:
    """A rare item gains more (Steck 2011), or best-sellers would be the answer for every cart."""
    for _, items in drawn:
        size = min(CART_SIZES[random.integers(len(CART_SIZES))], len(items) // 2)
        shopper = Shopper(items[:size], cart_is_new=random.random() < NEW_CART_SHARE)
        yield _Question(shopper, items[size:], (counts.items[items[size:], SALES] + RARITY_PRIOR) ** -0.5)


def _user_questions(
    corpus: Corpus,
    baskets: Baskets,
    split_time: float,
    drawn: Iterator[tuple[int, Array]],
    random: np.random.Generator,
) -> Iterator[_Question]:
    """Each is asked at some moment between the user's last basket and this one, as e-mails and pages are."""
    sequences, by_user = corpus.sequences, np.argsort(baskets.users, kind="stable")
    previous = np.empty(len(by_user))
    previous[by_user] = np.roll(baskets.times[by_user], 1)
    for basket, items in drawn:
        start, time = sequences.starts.item(user := baskets.users[basket]), baskets.times.item(basket)
        times = sequences.pool.times[start : sequences.stops[user]]
        now = time - max(0, random.uniform(-0.3, 1)) * (time - max(previous.item(basket), split_time))
        stop = start + int(times.searchsorted(now))
        size = min(SHOPPERS_CART_SIZES[random.integers(len(SHOPPERS_CART_SIZES))], len(items) // 2)
        shopper = Shopper(items[:size], (max(start, stop - RECENT_EVENTS), stop), now, True)
        yield _Question(shopper, items[size:], np.ones(len(items) - size))


def _examples(
    counts: BasketCounts, corpus: Corpus, questions: Iterator[_Question], random: np.random.Generator
) -> _Examples:
    item_count, parts = len(counts.items), []
    gains = np.zeros(item_count, np.float32)  # by item; -1 marks the cart
    for number, (shopper, wanted, raw_gains) in enumerate(questions):
        best = np.sort(raw_gains)[::-1][: len(_IDEAL)]
        gains[wanted], gains[shopper.cart] = raw_gains / (best @ _IDEAL[: len(best)]), -1
        rows, signals = read_signals(counts, corpus, shopper, counts.best_sellers, True)
        labels, rate = gains[rows], min(1, NEGATIVES / max(len(rows), 1))
        kept = np.flatnonzero((labels > 0) | ((labels == 0) & (random.random(len(rows)) < rate)))
        parts.append((signals.T[kept], np.where(labels > 0, labels, 1 / rate)[kept], labels[kept] > 0))
        if not shopper.with_user and number % OUTSIDE_STEP == 0:
            others = random.integers(item_count, size=RANDOM_ITEMS, dtype=np.int32)
            gains[rows] = -1
            asked = np.concatenate((wanted, others))
            outside, signals = read_signals(counts, corpus, shopper, asked[gains[asked] >= 0], False)
            labels = gains[outside]
            weights = (
                OUTSIDE_STEP
                * min(1, OUTSIDE_ITEMS / item_count)
                * np.where(labels > 0, labels, item_count / RANDOM_ITEMS)
            )
            parts.append((signals.T[: len(outside)], weights, labels > 0))
        gains[rows] = gains[wanted] = gains[shopper.cart] = 0
        if number % QUESTIONS_PER_RELEASE == 0:
            release_pages()
    signals, weights, found = map(np.concatenate, zip(*parts, strict=True))
    # With positives that weigh one on average, the scores are about the log odds of being in the basket.
    weights[found] /= weights[found].mean() if found.any() else 1
    return _Examples(signals, weights.astype(np.float32), found)


def _with_unsold(examples: _Examples) -> _Examples:
    """Teach a network to rank a new item by its features. Real unsold items outweigh these copies."""
    signals, weights, found = (column[::UNSOLD_STEP].copy() for column in examples)
    clustering, sales = NAMES.index("clustering"), NAMES.index("steady_sales")
    signals[:, clustering] = np.log2(1 + (np.exp2(signals[:, clustering]) - 1) / np.exp2(signals[:, sales]))
    kept = (
        "complement",
        "like_cart",
        "like_one",
        "clustering",
        "features_repeat_rate",
        "cart_sales",
        "cart_size",
    )
    signals[:, [at for at in range(signals.shape[1]) if NAMES[at] not in kept]] = 0
    copies = signals, weights * UNSOLD_WEIGHT, found
    return _Examples(*map(np.concatenate, zip(examples, copies, strict=True)))


def _train(prior: Network, examples: _Examples, random: np.random.Generator) -> Network:
    """Learn a correction to the prior by Adam. A signal that never varied keeps its prior weight."""
    signals, weights, found = examples
    if np.count_nonzero(found) < FEWEST_BASKETS:
        return prior
    base = signals @ prior.linear[:-1] + prior.linear[-1]
    means, spreads = signals.mean(axis=0), signals.std(axis=0)
    scales = (spreads > 1e-3) / np.maximum(spreads, LEAST_SPREAD)
    inputs = np.column_stack(((signals - means) * scales, np.ones(len(signals), np.float32)))
    width = inputs.shape[1]
    # All weights share one array, so that a step of Adam is a few operations.
    flat, gradient, first, second = np.zeros((4, (HIDDEN_UNITS + 1) * width + HIDDEN_UNITS), np.float32)
    layers, output = flat[:-HIDDEN_UNITS].reshape(-1, width), flat[-HIDDEN_UNITS:]
    layers[1:, :-1] = random.standard_normal((HIDDEN_UNITS, width - 1)) / np.sqrt(width)
    steps = max(FEWEST_STEPS, len(inputs) // ROWS_PER_STEP)
    for step in range(1, steps + 1):
        batch = random.integers(len(inputs), size=BATCH)
        x = inputs[batch]
        sums = x @ layers.T
        hidden = np.maximum(sums[:, 1:], 0)
        errors = weights[batch] * (expit(base[batch] + sums[:, 0] + hidden @ output) - found[batch]) / BATCH
        sums[:, 0], sums[:, 1:] = errors, errors[:, None] * output * (hidden > 0)
        gradient[:-HIDDEN_UNITS], gradient[-HIDDEN_UNITS:] = (sums.T @ x).ravel(), errors @ hidden
        first += 0.1 * (gradient - first)
        second += 0.01 * (gradient**2 - second)
        change = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.99**step)) + 1e-8)
        flat -= LEARNING_RATE * min(1, 2 * (1 - step / steps) + 0.01) * (change + DECAY * flat)
    # The standardisation is folded into the weights.
    layers[:, :-1] *= scales
    layers[:, -1] -= layers[:, :-1] @ means
    return Network(prior.linear + layers[0], layers[1:].copy(), output.copy())


def fit_shopping(corpus: Corpus, seed: int | None = 0) -> ShoppingNetworks:
    baskets, random = read_baskets(corpus), np.random.default_rng(seed)
    lines, networks = baskets.lines, ShoppingNetworks()
    if len(baskets.users) < FEWEST_BASKETS:
        return networks
    late_share = np.clip(LATE_BASKETS / len(baskets.users), LEAST_LATE_SHARE, MOST_LATE_SHARE)
    split = int(lines.bounds.searchsorted((1 - late_share) * len(lines.indices), "right")) - 1
    late = np.arange(split, len(baskets.users))
    carts = late[lines.lengths[late] > 1]
    first_times = np.full(len(corpus.users), np.inf)
    np.minimum.at(first_times, baskets.users, baskets.times)
    comebacks = late[baskets.times[late] > first_times[baskets.users[late]]]
    pairs = np.sort(paired(np.repeat(baskets.users, lines.lengths), lines.indices))
    if len(comebacks) >= FEWEST_BASKETS and np.mean(pairs[1:] == pairs[:-1]) < RARE_REPEATS:
        networks.repeats, comebacks = repeats_prior(had=NO_REPEATS_WEIGHT), comebacks[:0]
    if max(len(carts), len(comebacks)) < FEWEST_BASKETS:
        return networks

    counts = BasketCounts.build(corpus, baskets.first(split))
    size = min(len(lines.indices) // LINES_PER_EXAMPLE, MOST_EXAMPLES)
    size = max(int(size * (1 if baskets.by_orders else SESSION_EFFORT)), FEWEST_EXAMPLES)
    if len(carts) >= FEWEST_BASKETS:
        questions = _cart_questions(counts, _draw(baskets, carts, min(size, 2 * len(carts)), random), random)
        examples = _with_unsold(_examples(counts, corpus, questions, random))
        networks.together = _train(together_prior(), examples, random)
    if len(comebacks) >= FEWEST_BASKETS:
        drawn = _draw(baskets, comebacks, min(size, 3 * len(comebacks)), random)
        questions = _user_questions(corpus, baskets, baskets.times.item(split), drawn, random)
        networks.repeats = _train(repeats_prior(), _examples(counts, corpus, questions, random), random)
    return networks


def warm_up() -> None:
    """Compile the kernels that a fit and a build need."""
    corpus, codes = Corpus(), np.arange(2, dtype=np.int32)
    corpus.apply(PutItems([{"id": name, "text": "word"} for name in "ab"]))
    corpus.apply(
        NewInteractions(np.ones(2, np.int64), ["a", "b"], codes, [""], 0 * codes, np.ones(2), np.ones(2))
    )
    read_signals(Shopping.build(corpus, ShoppingNetworks()).counts, corpus, Shopper(), codes, True)
