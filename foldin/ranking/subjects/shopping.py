"""`/together`, `/again`, and `/recommend` when it may return what the user has had."""

import numpy as np

from foldin import deadline
from foldin.arrays import NO_ROWS, Array
from foldin.arrays.jit import kernel
from foldin.arrays.keytable import MISSING
from foldin.arrays.rowset import RowSet
from foldin.data.corpus import Corpus
from foldin.data.seen import seen_rows
from foldin.model.shopping import Network
from foldin.model.shopping.counts import USUAL_CHANCE
from foldin.model.shopping.lookalikes import lookalikes
from foldin.model.shopping.signals import GROUPS, NAMES, Shopper, read_signals, scratch_for, shopper_of
from foldin.ranking.subjects.subject import Notes, Scores, Subject, popularity
from foldin.retrieval.picking import admitted, best_allowed, best_among
from foldin.schemas.queries import AgainQuery, Contribution, Explanation, TogetherQuery
from foldin.snapshot import Snapshot

ROWS_AT_ONCE = 4_096  # whose signals fit in a processor's cache
CANDIDATES_PER_RESULT = 5  # with fewer, the cart's companions are not trusted to hold the best
FEW_ITEMS = 1_500  # that are then all scored; of more, the best-sellers and the most similar are
MATCHED_ITEMS = 25_000  # Of up to this many, the most similar are found by their features and not the index.
# An item in every basket loses this much from its log odds, unless the cart makes it much likelier still.
# The loss is half as large for an item in COMMON_SHARE of the baskets.
COMMON_PENALTY, COMMON_SHARE = 4.0, 0.04
# An item that is no candidate loses this much, because no basket ties it to the cart. Otherwise the
# look-alikes that have sold least would often come first.
OUTSIDER_PENALTY = 1.5
HABIT_LIFT = 0.7  # added in `/together` to what the user has had before
# The model's scores are flattened by this factor when they stand beside repeats. It was chosen on the next
# baskets of Online Retail and Complete Journey.
NEW_ITEM_SLOPE = 0.7
# A shop that imported only orders cannot learn what a view means. With this weight, an item that was just
# viewed stands beside the user's staples.
LOOK_WEIGHT = 4.0
SHOWN = 5  # items in an explanation
_CHANCE, _HAD = NAMES.index("chance"), NAMES.index("had")
_EXPLAINED = {
    term: [NAMES.index(name) for name in GROUPS[term]] for term in ("repeats", "together", "content")
}


@kernel
def _positions(known: Array, rows: Array, slots: Array) -> tuple[Array, int]:
    """Each row's position in `known`, or MISSING, and how many are missing. `slots` is left all zero."""
    for at in range(known.size):
        slots[known[at]] = at + 1
    positions, missing = np.empty(rows.size, np.int64), 0
    for at in range(rows.size):
        positions[at] = slots[rows[at]] - 1
        missing += positions[at] == MISSING
    for row in known:
        slots[row] = 0
    return positions, missing


@kernel
def _lower_common(rows: Array, items: Array, chances: Array, scale: float, scores: Array) -> None:
    for at in range(rows.size):
        share = items[rows[at], USUAL_CHANCE]
        if share > COMMON_SHARE / 100:
            excess = max((np.exp2(chances[at]) - 1) / scale - share, 0)
            scores[at] -= COMMON_PENALTY * share / (share + excess + COMMON_SHARE)


class NetworkScores(Scores):
    """A shopping network's scores. Those of `rows` are computed at once, and any others when asked for."""

    def __init__(
        self, snapshot: Snapshot, network: Network, shopper: Shopper, asked: Array, with_companions: bool
    ) -> None:
        self._snapshot, self._shopper, self._counts = snapshot, shopper, snapshot.shopping.counts
        self._network = network
        self.rows, self.signals = read_signals(self._counts, snapshot.corpus, shopper, asked, with_companions)
        self.scores = self._scores_of(self.rows, self.signals)

    def _scores_of(self, rows: Array, signals: Array) -> Array:
        return self._network.score(signals, len(rows))

    def positions(self, known: Array, rows: Array) -> tuple[Array, int]:
        return _positions(known, rows, scratch_for(self._counts).slots)

    def _read(self, rows: Array, shopper: Shopper) -> tuple[Array, Array, Array]:
        """Rows that include `rows`, their signals, and where each of `rows` is among them."""
        read, signals = read_signals(self._counts, self._snapshot.corpus, shopper, rows, False)
        return read, signals, self.positions(read, rows)[0]

    def score(self, rows: Array) -> Array:
        positions, missing = self.positions(self.rows, rows)
        scores = self.scores.take(positions) if len(self.rows) else np.empty(len(rows), np.float32)
        if missing:
            others = np.flatnonzero(positions == MISSING)
            for start in range(0, missing, ROWS_AT_ONCE):
                deadline.check()
                chunk = others[start : start + ROWS_AT_ONCE]
                read, signals, places = self._read(rows[chunk], self._shopper)
                scores[chunk] = self._scores_of(read, signals)[places]
        return scores

    def scan(self) -> Array:
        return self.score(np.arange(len(self._counts.items), dtype=np.int32))

    def explain(self, rows: Array) -> list[Explanation]:
        """Each term is what the score loses when its signals are taken away, one group after another."""
        read, signals, places = self._read(rows, self._shopper)
        had = signals[_HAD, places] > 0 if self._shopper.with_user else np.zeros(len(rows), np.bool_)
        terms, before = {}, self._scores_of(read, signals)[places]
        for term, group in _EXPLAINED.items():
            if group[0] < len(signals):
                signals[group] = 0
                after = self._scores_of(read, signals)[places]
                terms[term], before = before - after, after
        terms["popularity"] = before
        # Each of the cart's items is credited by the chance that it alone gives.
        cart = self._shopper.cart
        shares = np.zeros((len(cart), len(rows)))
        for at in range(len(cart)):
            _, alone, places = self._read(rows, Shopper(cart[at : at + 1]))
            shares[at] = np.exp2(alone[NAMES.index("affinity"), places]) - 1
        shares *= terms["together"] / np.maximum(shares.sum(axis=0), 1e-9)
        ids, found = self._snapshot.corpus.item_ids, list[Explanation]()
        for at, row in enumerate(rows.tolist()):
            sources = dict(zip(ids.take(cart), shares[:, at].tolist(), strict=True))
            if had[at]:
                sources[ids[row]] = terms["repeats"].item(at)
            items: list[Contribution] = [
                {"id": key, "score": part} for key, part in sources.items() if part > 0
            ]
            found.append(
                {
                    "terms": {term: amounts.item(at) for term, amounts in terms.items() if amounts[at]},
                    "features": [],
                    "items": sorted(items, key=lambda item: -item["score"])[:SHOWN],
                }
            )
        return found


class TogetherScores(NetworkScores):
    has_shortlists = True

    def __init__(self, snapshot: Snapshot, cart: Array, had: Array) -> None:
        self._had = had
        shopping, shopper = snapshot.shopping, shopper_of(snapshot.corpus, cart)
        super().__init__(snapshot, shopping.networks.together, shopper, shopping.counts.best_sellers, True)

    def _scores_of(self, rows: Array, signals: Array) -> Array:
        scores = super()._scores_of(rows, signals)
        _lower_common(rows, self._counts.items, signals[_CHANCE], float(GROUPS["together"]["chance"]), scores)
        if rows is not self.rows:
            scores[self.positions(self.rows, rows)[0] == MISSING] -= OUTSIDER_PENALTY
        if len(self._had):
            scores[self.positions(self._had, rows)[0] != MISSING] += HABIT_LIFT
        return scores

    def shortlist(self, depth: int, band: RowSet, banned: Array, filtered: bool) -> Array | None:
        rows, wanted = admitted(self.rows, band, banned), CANDIDATES_PER_RESULT * depth
        if len(rows) >= wanted:
            return rows
        if band.count <= max(FEW_ITEMS, 20 * wanted):
            return None
        corpus, scorer, index = self._snapshot.corpus, self._snapshot.scorer, self._snapshot.indexes.cosine
        keys, cart, near = corpus.items.keys, self._shopper.cart, None
        if band.count <= MATCHED_ITEMS:
            members = band.rows
            popular, _ = best_among(members, scorer.popularity.take(members), keys, 2 * wanted)
            near = lookalikes(self._counts, corpus, cart, members, 2 * wanted)
        else:
            ceilings = self._snapshot.popularity_ceilings
            popular = best_allowed(band, NO_ROWS, scorer.popularity, keys, 2 * wanted, ceilings)
            if index and (alike := scorer.like_item(corpus, cart.item(0))):
                near = index.rows(alike, depth, band, banned, filtered)
        return admitted(np.concatenate((rows, popular, NO_ROWS if near is None else near)), band, banned)


class ScoresWithRepeats(Scores):
    """The repeats network scores what the user has had. The model scores the rest, on the network's scale.

    The two scales are matched on the best-sellers that the user has not had, which both can score. In a shop
    whose orders have fitted the network, a new item gets the higher of the two scores.
    """

    def __init__(self, snapshot: Snapshot, model: Scores, cart: Array, user: int) -> None:
        corpus, shopping = snapshot.corpus, snapshot.shopping
        knows_new_items = shopping.is_fitted_on_orders
        reference = shopping.counts.best_sellers
        repeats = shopping.networks.repeats.with_prior("looks_now", LOOK_WEIGHT)
        network = NetworkScores(snapshot, repeats, shopper_of(corpus, cart, user), reference, knows_new_items)
        self._keys, self._model, self._network = corpus.items.keys, model, network
        self.has_shortlists = model.has_shortlists
        had = network.signals[_HAD, : len(network.rows)] > 0
        places = network.positions(network.rows, reference)[0]
        if len(places := places[~had[places]]):
            gaps = network.scores[places] - NEW_ITEM_SLOPE * model.score(network.rows[places])
            self._offset = float(gaps.sum()) / len(gaps)
        else:
            self._offset = float(repeats.linear[-1])
        self._had = network.rows[had]
        scored = slice(None) if knows_new_items else had
        self._rows, self._scores, self._is_had = network.rows[scored], network.scores[scored], had[scored]

    def _merged(self, plain: Array, at: Array, places: Array | slice) -> Array:
        """The model's scores, of which those `at` have the network's `places` too."""
        scores: Array = plain * np.float32(NEW_ITEM_SLOPE) + np.float32(self._offset)
        own = self._scores[places]
        scores[at] = np.where(self._is_had[places], own, np.maximum(own, scores[at]))
        return scores

    def score(self, rows: Array) -> Array:
        positions = self._network.positions(self._rows, rows)[0]
        (at,) = (positions != MISSING).nonzero()
        return self._merged(self._model.score(rows), at, positions[at])

    def scan(self) -> Array:
        return self._merged(self._model.scan(), self._rows, slice(None))

    def shortlist(self, depth: int, band: RowSet, banned: Array, filtered: bool) -> Array | None:
        new = self._model.shortlist(depth, band, np.concatenate((banned, self._had)), filtered)
        if new is None:
            return None
        rows = admitted(self._rows, band, banned)
        best, _ = best_among(rows, self._network.score(rows), self._keys, depth)
        return admitted(np.concatenate((best, new)), band, NO_ROWS)

    def explain(self, rows: Array) -> list[Explanation]:
        scores = self.score(rows)
        by_network = np.isin(rows, self._rows) & (scores == self._network.score(rows))
        repeats, others = iter(self._network.explain(rows[by_network])), rows[~by_network]
        new = self._model.explain(others)
        for explanation, amount in zip(new, scores[~by_network] - self._model.score(others), strict=True):
            explanation["terms"]["novelty"] = float(amount)
        new.reverse()
        return [next(repeats) if chosen else new.pop() for chosen in by_network]


def had_rows(corpus: Corpus, user: int) -> Array:
    """The items that the user has had and has neither disliked nor sent back in full."""
    if user == MISSING:
        return NO_ROWS
    histories = corpus.histories
    pool, entries = histories.pool, slice(histories.starts.item(user), histories.stops.item(user))
    rows: Array = pool.items[entries][pool.weights[entries] > 0]
    return rows


def together(snapshot: Snapshot, query: TogetherQuery, notes: Notes) -> Subject:
    items, user, seen = notes.user_and_items(query)
    if not len(items):
        return Subject(popularity(snapshot), items, user, seen)
    return Subject(TogetherScores(snapshot, items, had_rows(snapshot.corpus, user)), items, user, seen)


def again(snapshot: Snapshot, query: AgainQuery, notes: Notes) -> Subject:
    corpus, (items, user, seen) = snapshot.corpus, notes.user_and_items(query)
    notes.check_types("types", query.types or ())
    if not len(had := had_rows(corpus, user)):
        return Subject(popularity(snapshot), items, user, seen, only=NO_ROWS)
    scores = NetworkScores(
        snapshot, snapshot.shopping.networks.repeats, shopper_of(corpus, items, user), NO_ROWS, False
    )
    if query.types:
        had = had[scores.positions(seen_rows(corpus, user, query.types), had)[0] != MISSING]
    return Subject(scores, items, user, seen, only=had)
