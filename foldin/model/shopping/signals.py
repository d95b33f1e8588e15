"""The signals that describe items to the networks, for one cart and perhaps one user.

Training and serving both get them from `read_signals`, so the two cannot disagree.
"""

from collections.abc import Mapping
from threading import local
from typing import NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array, grow_to, heap
from foldin.arrays.csr import Csr
from foldin.arrays.jit import bare_helper, bare_kernel
from foldin.arrays.keytable import MISSING
from foldin.arrays.simd import prefetch
from foldin.data.corpus import Corpus
from foldin.model.shopping import counts as columns
from foldin.model.shopping.companions import RARITY_PRIOR, ZERO
from foldin.model.shopping.counts import IDF, INVERSE_LENGTH, LEADING, POSTING_DEPTH, BasketCounts
from foldin.model.shopping.habits import (
    BY_MONTH,
    MONTHLY_VISITS,
    RECENT_EVENTS,
    SMALL,
    TALLIES,
    TALLY_COUNT,
    TOTAL_COUNT,
    TOTALS,
    enlist,
    tally,
)
from foldin.model.shopping.votes import (
    BASKET_COLUMNS,
    CHANCE,
    FEATURE_CHANCE,
    NEW_BASKETS,
    VOTE_COLUMNS,
    VOTING_FEATURES,
    Scratch,
    Tables,
    add_feature_votes,
    add_item_votes,
)

# Each signal enters a network as log2(1 + scale * value). `explain` reports a score by these groups.
GROUPS: dict[str, Mapping[str, float]] = {
    "together": {
        "chance": 300,
        "support": 100,
        "agreement": 10,
        "feature_chance": 1_000,
        "affinity": 1_000,
        "complement": 3,
    },
    "content": {"like_cart": 3, "like_one": 0.5, "clustering": 300},
    "popularity": {
        "sales": 1,
        "steady_sales": 1,
        "recent_sales": 1,
        "latest_sales": 1,
        "usual_chance": 1_000,
        "repeat_rate": 3,
        "features_repeat_rate": 3,
    },
    "cart": {"cart_sales": 1, "cart_size": 1},
    "repeats": {"like_habits": 100} | TALLIES,
    "user": TOTALS,
}
NAMES = [name for group in GROUPS.values() for name in group]
SCALES = np.array([scale for group in GROUPS.values() for scale in group.values()], np.float32)
AFFINITY, COMPLEMENT, CLUSTERING = map(NAMES.index, ("affinity", "complement", "clustering"))
LIKE_CART, LIKE_ONE, LIKE_HABITS = map(NAMES.index, ("like_cart", "like_one", "like_habits"))
CART_SALES, CART_SIZE = map(NAMES.index, ("cart_sales", "cart_size"))
# Each of these begins a run of signals that is copied from the columns of an array.
FIRST_VOTE, FIRST_COUNT, FIRST_TALLY, FIRST_TOTAL = map(
    NAMES.index, ("chance", "sales", "visits", "all_visits")
)
CART_SIGNALS, ALL_SIGNALS = LIKE_HABITS, len(NAMES)  # a query without a user has only the former
# The columns of `Scratch.profiles`, which are sums of items' features. OWNER is no sum: it holds one more
# than the position of the first cart item that has the feature.
PROFILE_COLUMNS = 5
CART_PROFILE, CLUSTERING_PROFILE, COMPLEMENTS_PROFILE, HABITS_PROFILE, OWNER = range(PROFILE_COLUMNS)

CART_WINDOW = 12  # the latest items of a cart, which alone vote
COMPANIONS = 120  # the items with the most votes, which become candidates
LISTED_COMPLEMENTS = 3  # of each of the cart's features, whose best-sellers become candidates too
NEW_ITEMS = 32  # the latest that are newer than the snapshot are always candidates
MOST_COMPANIONS = COMPANIONS + NEW_ITEMS + 4 * VOTING_FEATURES * POSTING_DEPTH  # of all kinds
FEATURE_VOTE = 0.3  # what a feature's vote is worth beside an item's
PADDING = 32  # signals come in multiples of this many items, so that each is computed by the same code


class Shopper(NamedTuple):
    """What a query knows."""

    cart: Array = NO_ROWS
    span: tuple[int, int] = (0, 0)  # the user's events in the pool
    now: float = 0.0
    with_user: bool = False  # whether to give the user's signals too
    cart_is_new: bool = False  # training sets this to learn what to do for items without baskets


class _Scratch(local):
    def __init__(self) -> None:
        self.arrays = Scratch(
            votes=np.zeros((0, VOTE_COLUMNS), np.float32),
            voted=NO_ROWS,
            slots=NO_ROWS,
            profiles=np.zeros((0, PROFILE_COLUMNS), np.float32),
            baskets=np.zeros((NEW_BASKETS + 1, BASKET_COLUMNS), np.int32),
            best=np.zeros(COMPANIONS, np.int64),
            steps=np.zeros(SMALL + 1, np.float32),
            totals=np.zeros(TOTAL_COUNT, np.float32),
        )


_scratch = _Scratch()


def scratch_for(counts: BasketCounts) -> Scratch:
    arrays, items, features = _scratch.arrays, len(counts.items) + 1, len(counts.features)
    if len(arrays.slots) < items or len(arrays.profiles) < features:
        by_item = {name: grow_to(getattr(arrays, name), items) for name in ("votes", "voted", "slots")}
        arrays = _scratch.arrays = arrays._replace(**by_item, profiles=grow_to(arrays.profiles, features))
    return arrays


@bare_helper
def _affinity(tables: Tables, scratch: Scratch, item: int) -> float:
    """The item's votes over the root of its sales, which is high for what suits just this cart."""
    votes = scratch.votes[item, CHANCE] + np.float32(FEATURE_VOTE) * scratch.votes[item, FEATURE_CHANCE]
    return votes / np.sqrt(tables.items[item, columns.SALES] + np.float32(RARITY_PRIOR))  # type: ignore[no-any-return]


@bare_helper
def add_to_profile(tables: Tables, scratch: Scratch, item: int, profile: int, weight: float) -> None:
    """The profile holds the IDF of both sides of a cosine, so a candidate only sums its features' entries."""
    weight *= tables.items[item, INVERSE_LENGTH]
    for place in range(LEADING):
        feature = tables.leading[item, place]
        if feature != MISSING:
            scratch.profiles[feature, profile] += weight * tables.features[feature, IDF] ** 2


@bare_helper
def clear_profiles(tables: Tables, scratch: Scratch, item: int) -> None:
    for place in range(LEADING):
        feature = tables.leading[item, place]
        if feature != MISSING:
            for profile in range(PROFILE_COLUMNS):
                scratch.profiles[feature, profile] = 0


@bare_helper
def add_complements(tables: Tables, scratch: Scratch, source: int, weight: float) -> None:
    """Add the lifts of the features that go with the source's. A weight of zero clears them."""
    lists, profiles = tables.complements, scratch.profiles
    for place in range(VOTING_FEATURES):
        feature = tables.leading[source, place]
        if 0 <= feature < lists.bounds.size - 1:
            share = weight * (tables.features[feature, IDF] * tables.items[source, INVERSE_LENGTH]) ** 2
            for at in range(lists.bounds[feature], lists.bounds[feature + 1]):
                other = lists.indices[at]
                lift = share * lists.weights[at] * tables.features[other, IDF] ** 2
                profiles[other, COMPLEMENTS_PROFILE] = (
                    profiles[other, COMPLEMENTS_PROFILE] + lift if weight else 0
                )


@bare_helper
def _read_cart(tables: Tables, scratch: Scratch, shopper: Shopper) -> int:
    """Fill in the cart's votes and profiles. Returns how many items have votes."""
    cart, voted = shopper.cart, ZERO
    for position, source in enumerate(cart):
        if not shopper.cart_is_new:
            voted = add_item_votes(tables, scratch, voted, source, cart.size)
        voted = add_feature_votes(tables, scratch, voted, source, cart.size)
        add_to_profile(tables, scratch, source, CART_PROFILE, 1 / cart.size)
        add_complements(tables, scratch, source, 1 / cart.size)
        for place in range(LEADING):
            feature = tables.leading[source, place]
            if feature != MISSING:
                clustering = tables.features[feature, columns.CLUSTERING] / cart.size
                scratch.profiles[feature, CLUSTERING_PROFILE] += clustering
                scratch.profiles[feature, OWNER] = scratch.profiles[feature, OWNER] or position + 1
    return voted


@bare_helper
def _enlist_best_sellers(
    postings: Csr, scratch: Scratch, feature: int, depth: int, rows: Array, count: int
) -> int:
    for at in range(
        postings.bounds[feature], min(postings.bounds[feature + 1], postings.bounds[feature] + depth)
    ):
        count = enlist(scratch, rows, count, postings.indices[at])
    return count


@bare_helper
def _enlist_companions(
    tables: Tables, scratch: Scratch, cart: Array, voted: int, rows: Array, count: int
) -> int:
    """Enlist the items with the most votes, those with the cart's features or complements, and new ones."""
    best = scratch.best[: min(voted, COMPANIONS)]
    for at in range(best.size):
        best[at] = heap.EMPTY
    for item in scratch.voted[:voted]:
        entry = heap.pack_row(_affinity(tables, scratch, item), item)
        if entry > best[0]:
            heap.replace_least(best, best.size, entry)
    for entry in best:
        count = enlist(scratch, rows, count, heap.row_of(entry))
    postings, complements, depth = tables.postings, tables.complements, 2 * POSTING_DEPTH // (cart.size + 1)
    for source in cart:
        for place in range(VOTING_FEATURES):
            feature = tables.leading[source, place]
            if 0 <= feature < postings.bounds.size - 1:
                count = _enlist_best_sellers(postings, scratch, feature, depth, rows, count)
                first = complements.bounds[feature]
                for at in range(first, min(complements.bounds[feature + 1], first + LISTED_COMPLEMENTS)):
                    other = complements.indices[at]
                    count = _enlist_best_sellers(postings, scratch, other, depth // 4, rows, count)
    items = tables.items.shape[0]
    for item in range(max(tables.item_weights.size, items - NEW_ITEMS) if cart.size else items, items):
        count = enlist(scratch, rows, count, item)
    return count


@bare_helper
def _likeness(tables: Tables, item: int, other: int) -> float:
    """The cosine of two items' leading features."""
    shared = 0.0
    for place in range(LEADING):
        feature, matches = tables.leading[item, place], 0
        for other_place in range(LEADING):
            matches += tables.leading[other, other_place] == feature
        if matches and feature != MISSING:
            shared += tables.features[feature, IDF] ** 2
    return float(shared * tables.items[item, INVERSE_LENGTH] * tables.items[other, INVERSE_LENGTH])


@bare_helper
def _describe(tables: Tables, scratch: Scratch, cart: Array, item: int, signals: Array, at: int) -> None:
    """Write the signals that come from the counts, the votes and the profiles."""
    counts, profiles = tables.items, scratch.profiles
    alike = clustering = complement = habits = owner = np.float32(0)
    for place in range(LEADING):
        feature = tables.leading[item, place]
        if feature != MISSING:
            owner = owner or profiles[np.uint32(feature), OWNER]
            alike += profiles[np.uint32(feature), CART_PROFILE]
            clustering += profiles[np.uint32(feature), CLUSTERING_PROFILE]
            complement += profiles[np.uint32(feature), COMPLEMENTS_PROFILE]
            habits += profiles[np.uint32(feature), HABITS_PROFILE]
    signals[LIKE_ONE, at] = _likeness(tables, item, cart[int(owner) - 1]) if owner else 0
    for column in range(VOTE_COLUMNS):
        signals[FIRST_VOTE + column, at] = scratch.votes[item, column]
    for column in range(INVERSE_LENGTH):
        signals[FIRST_COUNT + column, at] = counts[item, column]
    signals[AFFINITY, at] = _affinity(tables, scratch, item)
    signals[COMPLEMENT, at] = complement * counts[item, INVERSE_LENGTH] ** 2
    signals[LIKE_CART, at] = alike * counts[item, INVERSE_LENGTH]
    signals[CLUSTERING, at] = clustering * (
        counts[item, columns.STEADY_SALES] / tables.growth[columns.STEADY_SALES] + 1
    )
    if signals.shape[0] == ALL_SIGNALS:
        signals[LIKE_HABITS, at] = habits * counts[item, INVERSE_LENGTH]


@bare_helper
def _take_logs(values: Array, scale: float) -> None:
    """Replace values by log2(1 + scale * value), to within 0.01. Unlike `np.log2`, this is vectorised."""
    for at in range(values.size):
        bits = np.float32(np.float32(1) + np.float32(scale) * values[at]).view(np.int32)
        fraction = np.float32(np.int32(bits & 0x7FFFFF)) * np.float32(2.0**-23)
        bend = np.float32(0.3466) * fraction * (np.float32(1) - fraction)
        values[at] = np.float32(np.int32((bits >> 23) - 127)) + fraction + bend


@bare_kernel
def _read(
    tables: Tables,
    scratch: Scratch,
    shopper: Shopper,
    asked: Array,
    with_companions: bool,
    out: tuple[Array, ...],
) -> int:
    """List the rows, and write their signals at the start of `buffer`. Returns how many rows there are."""
    cart, totals, (rows, tallies, buffer) = shopper.cart, scratch.totals, out
    own = tally(tables, scratch, shopper.span, shopper.now, rows, tallies)
    for at in range(own):
        add_to_profile(
            tables, scratch, rows[at], HABITS_PROFILE, tallies[at, BY_MONTH] / (totals[MONTHLY_VISITS] + 1)
        )
    voted = _read_cart(tables, scratch, shopper)
    count = own
    for item in asked:
        count = enlist(scratch, rows, count, item)
    if with_companions:
        count = _enlist_companions(tables, scratch, cart, voted, rows, count)

    for item in rows[:count]:  # In a large catalogue, waiting for these one by one takes most of the time.
        prefetch(tables.leading, item * LEADING)
        prefetch(tables.items, item * tables.items.shape[1])
        prefetch(scratch.votes, item * VOTE_COLUMNS)
    height, width = ALL_SIGNALS if shopper.with_user else CART_SIGNALS, -(-count // PADDING) * PADDING
    for at in range(height * width):
        buffer[at] = 0
    signals = buffer[: height * width].reshape((height, width))
    cart_sales = 0.0
    for source in cart:
        sales = tables.items[source, columns.STEADY_SALES] / tables.growth[columns.STEADY_SALES]
        cart_sales += 0 if shopper.cart_is_new else np.log1p(sales) / cart.size
    cart_sales = np.expm1(cart_sales)
    for at in range(count):
        _describe(tables, scratch, cart, rows[at], signals, at)
        signals[CART_SALES, at], signals[CART_SIZE, at] = cart_sales, cart.size
    if shopper.with_user:
        for column in range(TALLY_COUNT):
            for at in range(own):
                signals[FIRST_TALLY + column, at] = tallies[at, column]
        for column in range(TOTAL_COUNT):
            for at in range(count):
                signals[FIRST_TOTAL + column, at] = totals[column]
    for signal in range(height):
        aged = 0 <= signal - FIRST_COUNT < tables.growth.size
        _take_logs(signals[signal], SCALES[signal] / (tables.growth[signal - FIRST_COUNT] if aged else 1))

    for at in range(count):
        scratch.slots[rows[at]] = 0
    for at in range(voted):
        for column in range(VOTE_COLUMNS):
            scratch.votes[scratch.voted[at], column] = 0
    for profiled in (rows[:own], cart):
        for item in profiled:
            clear_profiles(tables, scratch, item)
    for source in cart:
        add_complements(tables, scratch, source, 0.0)
    return count


def tables_of(counts: BasketCounts, corpus: Corpus) -> Tables:
    sequences = corpus.sequences
    return Tables(
        by_orders=counts.by_orders,
        items=counts.items,
        features=counts.features,
        leading=counts.leading,
        item_companions=counts.item_companions,
        item_weights=counts.item_weights,
        feature_companions=counts.feature_companions,
        complements=counts.complements,
        postings=counts.postings,
        new_lines=counts.new_lines,
        growth=counts.growth,
        events=sequences.pool,
        starts=sequences.starts,
        stops=sequences.stops,
        owners=corpus.user_owners,
    )


def shopper_of(corpus: Corpus, cart: Array, user: int = MISSING) -> Shopper:
    """A shopper at the time of the newest stored interaction."""
    if len(cart) > 1:
        cart = np.array(list(dict.fromkeys(cart.tolist()[::-1]))[:CART_WINDOW], np.int32)
    if user == MISSING:
        return Shopper(cart)
    start, stop = corpus.sequences.starts.item(user), corpus.sequences.stops.item(user)
    return Shopper(cart, (max(start, stop - RECENT_EVENTS), stop), corpus.newest, True)


def read_signals(
    counts: BasketCounts, corpus: Corpus, shopper: Shopper, asked: Array, with_companions: bool
) -> tuple[Array, Array]:
    """Distinct rows, and their signals by signal and row, padded with further columns.

    The rows are the user's own items, those `asked` for, and if wanted the cart's likely companions.
    """
    events, height = shopper.span[1] - shopper.span[0], ALL_SIGNALS if shopper.with_user else CART_SIGNALS
    room = events + len(asked) + with_companions * MOST_COMPANIONS + PADDING
    rows, buffer = np.empty(room, np.int32), np.empty(height * room, np.float32)
    out = rows, np.zeros((events, TALLY_COUNT), np.float32), buffer
    count = _read(tables_of(counts, corpus), scratch_for(counts), shopper, asked, with_companions, out)
    width = -(-count // PADDING) * PADDING
    return rows[:count], buffer[: height * width].reshape(height, width)
