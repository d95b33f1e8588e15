"""What is counted over all baskets when a snapshot is built, and how new events join it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from foldin.arrays import NO_ROWS, Array, empty, grow_to
from foldin.arrays.csr import Csr, bounds_of, counting_sort, paired
from foldin.arrays.jit import bare_kernel
from foldin.arrays.keytable import MISSING
from foldin.data.changes import NewInteractions
from foldin.data.corpus import Corpus
from foldin.data.sequences import PURCHASE, Events
from foldin.model.encoders.items import Records, arrays_of
from foldin.model.shopping.baskets import SESSION_GAP, Baskets
from foldin.model.shopping.companions import RARITY_PRIOR, find_companions

# The columns of `BasketCounts.items`. The first four are the item's sales at each of HALF_LIVES.
# USUAL_CHANCE is its chance of being in the basket of any other line, whatever that line's item is.
SALES, STEADY_SALES, RECENT_SALES = 0, 1, 2
USUAL_CHANCE, REPEAT_RATE, FEATURES_REPEAT_RATE, INVERSE_LENGTH = range(4, 8)
# The columns of `BasketCounts.features`. CLUSTERING is how many more items with the feature a basket holds
# once it has one, for each sale of the feature. It is high for yoghurts and low for printers.
IDF, CLUSTERING, FEATURE_REPEAT_RATE, FEATURE_WEIGHT = range(4)

# The constants below were chosen on Online Retail and Complete Journey.
HALF_LIVES = np.array([np.inf, 0.3, 0.06, 0.015])  # as shares of all lines
FEWEST_LINES = 4_000  # with less data, the half-lives stay as long as they are at this many lines
SIZE_POWER = 0.5  # a basket weighs its size to minus this power
LEADING = 8  # the features that stand for an item
# The lengths of lists.
ITEM_DEPTH, FEATURE_DEPTH, COMPLEMENTS, POSTING_DEPTH, BEST_SELLERS = 128, 24, 24, 40, 32
FEATURE_LINES = 700_000  # the latest lines, from which the features' companions are counted
# These keep one user from deciding what others see. A user's baskets of one item count as at most MOST_SALES
# sales, and as FIRST_VOTES votes plus one for each VOTE_SECONDS that they span. A new line is dropped if its
# user has MOST_NEW of the item's latest NEW_CHECKED.
MOST_SALES, FIRST_VOTES, VOTE_SECONDS = 50, 2, 5 * 86_400
MOST_NEW, NEW_CHECKED = 4, 32
LARGEST_GROWTH = 30.0  # in doublings; it keeps the counts finite if a snapshot is long overdue


class NewLines(NamedTuple):
    """The lines that came after the snapshot was built, chained by item. A query looks up their baskets."""

    users: Array = NO_ROWS
    orders: Array = NO_ROWS
    times: Array = np.zeros(0)
    previous: Array = NO_ROWS  # the item's line before this one, or MISSING
    latest: Array = NO_ROWS  # by item


@bare_kernel
def _lead(
    records: Records, counts: Array, features: Array, rows: Array, leading: Array, items: Array
) -> None:
    """Choose the heaviest features by TF-IDF that each item shares with another, heaviest first."""
    starts, stops, indices, values = records
    for row in rows:
        ceiling, ceiling_at, squares, repeats, total = np.inf, -1, 0.0, 0.0, 0.0
        for place in range(LEADING):
            best, best_at = 0.0, -1
            for at in range(starts[row], stops[row]):
                weight = values[at] * features[indices[at], IDF] * (counts[indices[at]] > 1)
                if weight > best and (weight < ceiling or (weight == ceiling and at > ceiling_at)):
                    best, best_at = weight, at
            ceiling, ceiling_at, leading[row, place] = best, best_at, MISSING
            if best_at >= 0:
                feature = leading[row, place] = indices[best_at]
                squares += features[feature, IDF] ** 2
                repeats += features[feature, IDF] * features[feature, FEATURE_REPEAT_RATE]
                total += features[feature, IDF]
        items[row, INVERSE_LENGTH] = 1 / np.sqrt(squares) if total else 0
        items[row, FEATURES_REPEAT_RATE] = repeats / total if total else items[row, REPEAT_RATE]


@bare_kernel
def _add_lines(
    users: Array, events: Events, by_orders: bool, growth: Array, items: Array, lines: NewLines, count: int
) -> int:
    """Append to the first `count` of `lines`, and add to the items' sales. Returns the new count."""
    for at in range(users.size):
        if events.weights[at] > 0 and (not by_orders or events.actions[at] == PURCHASE):
            item, own, repeated = events.items[at], 0, False
            line = lines.latest[item]
            for _ in range(NEW_CHECKED):
                if line != MISSING:
                    if lines.users[line] == users[at]:
                        own += 1
                        repeated |= (
                            lines.orders[line] == events.orders[at]
                            if by_orders
                            else abs(lines.times[line] - events.times[at]) <= SESSION_GAP
                        )
                    line = lines.previous[line]
            if own < MOST_NEW:
                lines.users[count], lines.orders[count] = users[at], events.orders[at]
                lines.times[count], lines.previous[count] = events.times[at], lines.latest[item]
                lines.latest[item] = count
                count += 1
                if not repeated:  # An item sells once in a basket.
                    for column in range(growth.size):
                        items[item, column] += growth[column]
    return count


def _matrix(lists: Csr, values: Array, columns: int) -> csr_array:
    return csr_array((values.astype(np.float32), lists.indices, lists.bounds), (len(lists.lengths), columns))


def _line_weights(baskets: Baskets, item_count: int) -> tuple[Array, Array, Array]:
    """What each line counts as a sale and as a vote, and how many users each item has."""
    lines = baskets.lines
    pairs = paired(np.repeat(baskets.users, lines.lengths), lines.indices)
    pairs, places, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
    times, first, last = (
        np.repeat(baskets.times, lines.lengths),
        np.full(len(pairs), np.inf),
        np.full(len(pairs), -np.inf),
    )
    np.minimum.at(first, places, times)
    np.maximum.at(last, places, times)
    as_sales, as_votes = (
        np.minimum(1, most / repeats)[places]
        for most in (MOST_SALES, FIRST_VOTES + (last - first) / VOTE_SECONDS)
    )
    return as_sales, as_votes, np.bincount(pairs.astype(np.int32), minlength=item_count)


@dataclass
class BasketCounts:
    by_orders: bool = False
    line_count: int = 0  # when the snapshot was built
    unseen_idf: float = 1.0
    items: Array = field(default_factory=empty(np.float32, 8))
    features: Array = field(default_factory=empty(np.float32, 4))
    leading: Array = field(default_factory=empty(np.int32, LEADING))  # by item; MISSING fills short rows
    item_companions: Csr = field(default_factory=Csr)
    item_weights: Array = field(default_factory=empty(np.float32))  # of the baskets behind each item's list
    feature_companions: Csr = field(default_factory=Csr)
    complements: Csr = field(default_factory=Csr)
    postings: Csr = field(default_factory=Csr)  # by feature, the best-sellers that have it
    best_sellers: Array = field(default_factory=empty(np.int32))
    new_lines: NewLines = field(default_factory=NewLines)
    new_count: int = 0
    # New sales are added at this growing weight, and all are divided by it when they are read. That ages
    # every item's counts without touching them.
    growth: Array = field(default_factory=lambda: np.ones(len(HALF_LIVES), np.float32))

    @classmethod
    def build(cls, corpus: Corpus, baskets: Baskets) -> "BasketCounts":
        lines, item_count = baskets.lines, len(corpus.items)
        counts = cls(baskets.by_orders, len(lines.indices), float(np.log1p(item_count / 2)))
        counts._grow(corpus)
        counts.features[:, IDF] = np.log1p(item_count / np.maximum(corpus.feature_counts, 1))
        counts._describe(corpus, np.arange(item_count))

        as_sales, as_votes, customers = _line_weights(baskets, item_count)
        held = _matrix(lines, as_sales, item_count)
        decays = np.exp2(-(counts.line_count - lines.bounds[1:, None]) / counts._half_lives())
        weights = decays[:, STEADY_SALES] / lines.lengths**SIZE_POWER
        sales = counts.items[:, : len(HALF_LIVES)] = held.T @ decays.astype(np.float32)
        chances = (
            held.T @ (weights * (lines.lengths - 1)) / max(weights @ (lines.lengths * (lines.lengths > 1)), 1)
        )
        counts.items[:, USUAL_CHANCE] = chances
        counts.items[:, REPEAT_RATE] = (sales[:, SALES] - customers).clip(0) / (customers + 2)
        counts.best_sellers = np.argsort(-sales[:, RECENT_SALES])[:BEST_SELLERS].astype(np.int32)

        # A basket of one item says nothing about companions.
        several = np.flatnonzero(lines.lengths > 1)
        held = _matrix(lines, as_votes, item_count)
        lines, held, weights = lines.take(several), held[several], weights[several]
        holdings = _matrix(lines, held.data * np.repeat(weights, lines.lengths), item_count)
        counts.item_companions, counts.item_weights, _ = find_companions(
            holdings, lines, sales[:, SALES], (ITEM_DEPTH, 0), counts.leading, np.zeros(0)
        )
        latest = np.flatnonzero(lines.bounds[:-1] >= len(lines.indices) - FEATURE_LINES)
        counts._count_features(lines.take(latest), held[latest], weights[latest], customers)
        counts._describe(corpus, np.arange(item_count))
        return counts

    def _count_features(self, lines: Csr, held: csr_array, weights: Array, customers: Array) -> None:
        features, sales, present = self.features, self.items[:, : len(HALF_LIVES)], self.leading != MISSING
        leading = Csr(bounds_of(present.sum(axis=1)), self.leading[present])
        described = _matrix(leading, np.ones(len(leading.indices)), len(features))
        repeats = described.T @ (sales[:, SALES] - customers).clip(0)
        features[:, FEATURE_REPEAT_RATE] = repeats / (described.T @ customers + 2)

        holdings = held @ described  # by basket and feature, how many of its items have the feature
        amounts, weighted = holdings.data, np.repeat(weights, np.diff(holdings.indptr))
        own, others = (
            np.bincount(holdings.indices, weighted * amounts * factor, len(features))
            for factor in (1, (amounts - 1).clip(0))
        )
        features[:, CLUSTERING] = others / (own + 1) / (described.T @ sales[:, STEADY_SALES] + RARITY_PRIOR)
        holdings.data = weighted * np.minimum(amounts, 1)
        chances = self.items[:, USUAL_CHANCE]
        usual = described.T @ chances / max(chances.sum(), 1e-9)
        self.feature_companions, features[:, FEATURE_WEIGHT], self.complements = find_companions(
            holdings, lines, sales[:, SALES], (FEATURE_DEPTH, COMPLEMENTS), self.leading, usual
        )

        # Of items that sell equally, the newest comes first.
        ranked = np.argsort(sales[:, STEADY_SALES] + sales[:, RECENT_SALES], kind="stable")[::-1]
        ordered = leading.take(ranked)
        bounds = bounds_of(np.bincount(ordered.indices, minlength=len(features)))
        owners = ranked[ordered.owners()[counting_sort(ordered.indices, bounds)]]
        self.postings = Csr.of(bounds, owners).take(np.arange(len(features)), POSTING_DEPTH)

    def _half_lives(self) -> Array:
        half_lives: Array = HALF_LIVES * max(self.line_count, FEWEST_LINES)
        return half_lives

    def _grow(self, corpus: Corpus) -> None:
        if len(self.items) < (count := len(corpus.items)):
            self.items, self.leading = grow_to(self.items, count), grow_to(self.leading, count, MISSING)
            self.new_lines = self.new_lines._replace(latest=grow_to(self.new_lines.latest, count, MISSING))
        if (known := len(self.features)) < len(corpus.features):
            self.features = grow_to(self.features, len(corpus.features))
            self.features[known:, IDF] = self.unseen_idf

    def _describe(self, corpus: Corpus, rows: Array) -> None:
        records, rows = arrays_of(corpus.item_features), rows.astype(np.int32)
        _lead(records, corpus.feature_counts, self.features, rows, self.leading, self.items)

    def follow_items(self, corpus: Corpus, described: Array) -> None:
        """Take in the items that are new or described differently, after any change to the corpus."""
        self._grow(corpus)
        if len(described):
            self._describe(corpus, described)

    def follow_events(self, corpus: Corpus, change: NewInteractions) -> None:
        users, items = corpus.rows_of(change)
        events = Events.from_change(change, items, np.zeros(len(change.types), np.uint16))
        # If the build had no lines, the first purchase decides. Views before it stay among the sales.
        if not self.line_count and not self.by_orders:
            self.by_orders = bool((events.actions == PURCHASE).any())
        room = self.new_count + len(users)
        self.new_lines = NewLines._make(
            [*(grow_to(a, room) for a in self.new_lines[:-1]), self.new_lines.latest]
        )
        self.growth[:] = np.exp2(np.minimum(self.new_count / self._half_lives(), LARGEST_GROWTH))
        self.new_count = _add_lines(
            users, events, self.by_orders, self.growth, self.items, self.new_lines, self.new_count
        )
