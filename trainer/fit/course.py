"""Events and their features, renumbered to point into a table of parameters, for any of the four losses."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldin.arrays import Array
from foldin.arrays.ragged import Ragged
from foldin.data.corpus import Corpus
from foldin.model import Recipe
from foldin.model.sums import bounds_of, centred, weighted
from foldin.trainer.fit.events import Events
from foldin.trainer.fit.parameters import Parameters, dense_keys
from foldin.trainer.kernels import softmax_passes
from foldin.trainer.kernels.descent import Descent, Features, Objective, Side
from foldin.trainer.kernels.softmax import Lessons, Sparse

HALF_LIFE = 0.2  # of an interaction's weight as a target, as a share of all interactions
# A feature on this many items learns at half speed. At full speed, rare ones stand in for ids and overfit.
HALF_RATE_CARRIERS = 6
PROJECTION_START = 0.5
PROJECTION_RATE = 2.0


@dataclass
class Course:
    """Users and items are numbered by their places in `users` and `items`, which hold corpus rows."""

    recipe: Recipe
    parameters: Parameters
    users: Array
    items: Array
    bounds: Array
    events: Events
    item_slots: Array
    user_slots: Array  # empty under softmax, where no user needs a row
    item_features: Sparse
    user_features: Sparse
    dense: Array
    dense_slots: Array
    rates: Array  # by slot, as shares of the learning rate

    def taught(self, counted: Array | None = None) -> Array:
        """By slot, how many of the events, or of those that a mask counts, the row takes part in."""
        per_item = np.bincount(self.events.items, counted, len(self.items))
        per_user = np.bincount(self.events.users, counted, len(self.users))
        counts = np.zeros(len(self.rates))
        counts[self.item_slots], counts[self.user_slots] = per_item, per_user[: len(self.user_slots)]
        for side, uses in ((self.item_features, per_item), (self.user_features, per_user)):
            counts += np.bincount(side.slots, np.repeat(uses, np.diff(side.bounds)), len(counts))
        return counts

    def lessons(self, corrections: Array, random: np.random.Generator) -> Lessons:
        """For the softmax. Gives fresh rows their start."""
        lengths = softmax_passes.START * self.rates
        lengths[self.dense_slots] = PROJECTION_START
        softmax_passes.start_fresh(self.parameters.table, np.arange(len(lengths)), lengths, random)
        _, items, strengths, ages = self.events
        targets = np.maximum(strengths, 0) * np.exp2(-ages / HALF_LIFE)
        rates = self.rates * np.float32(self.recipe.learning_rate)
        sides = (self.item_features, self.dense, self.dense_slots, self.user_features)
        return Lessons(self.item_slots, *sides, self.bounds, items, strengths, targets, corrections, rates)

    def descent(self, threads: int, known: tuple[Array, Array] | None = None) -> Descent:
        """For the paper's losses, in which every user and item has an id among its features."""
        recipe, table = self.recipe, self.parameters.table
        entries = np.arange(len(self.items) + 1) * len(self.dense_slots)
        dense = Sparse(entries, np.tile(self.dense_slots, len(self.items)), self.dense.ravel())
        users = Side(table, features_of(joined(ones(self.user_slots), self.user_features)))
        items = Side(table, features_of(joined(ones(self.item_slots), self.item_features, dense)))
        objective = Objective(
            recipe.settings["loss"], recipe.dim, recipe.learning_rate, recipe.settings["l2"] or 0
        )
        columns = (self.events.users, self.events.items, self.events.strengths)
        return Descent(objective, users, items, *columns, len(self.items), known, threads)


def ones(slots: Array) -> Sparse:
    """One feature for each row."""
    return Sparse(np.arange(len(slots) + 1), slots, np.ones(len(slots), np.float32))


def joined(*parts: Sparse) -> Sparse:
    """Each row with the features that it has in any of the parts."""
    owners = np.concatenate(
        [np.repeat(np.arange(len(part.bounds) - 1), np.diff(part.bounds)) for part in parts]
    )
    order = np.argsort(owners, kind="stable")
    bounds, slots, weights = zip(*parts, strict=True)
    return softmax_passes.sparse(
        np.sum(bounds, axis=0), np.concatenate(slots)[order], np.concatenate(weights)[order]
    )


def features_of(matrix: Sparse) -> Features:
    return Features(matrix.bounds[:-1], matrix.bounds[1:], matrix.slots, matrix.weights)


def _renumbered(rows: Array, count: int) -> tuple[Array, Array]:
    """The distinct rows in order, and each row's place among them. Sorts only when that is cheaper."""
    if 8 * len(rows) < count:
        distinct, places = np.unique(rows, return_inverse=True)
        return distinct, places.astype(np.int32)
    present = np.zeros(count, np.bool_)
    present[rows] = True
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[rows]


def rate_by_carriers(features: Array, carriers: Array) -> Array:
    rates: Array = (carriers - 1) / (carriers - 1 + HALF_RATE_CARRIERS)
    return rates


def make_course(
    corpus: Corpus,
    recipe: Recipe,
    idf: Array,
    parameters: Parameters,
    events: Events,
    feature_rates: Callable[[Array, Array], Array] = rate_by_carriers,
) -> Course:
    """`feature_rates` takes feature rows and their carriers in the course. Those at 0 are left out."""
    users, bounds = events.by_user()
    items, places = _renumbered(events.items, len(corpus.items))
    local = events._replace(
        users=np.repeat(np.arange(len(users), dtype=np.int32), np.diff(bounds)), items=places
    )
    rated = []

    def side(records: Ragged, rows: Array) -> Sparse:
        described, _ = weighted(records, rows, idf)
        features, places = _renumbered(described.features, len(corpus.features))
        rates = feature_rates(features, np.bincount(places))
        slots = np.zeros(len(features), np.int32)
        slots[rates > 0] = parameters.slots(corpus.features.keys[features[rates > 0]])
        rated.append((slots[rates > 0], rates[rates > 0]))
        kept = (rates > 0)[places]
        return softmax_passes.sparse(
            bounds_of(kept)[described.bounds], slots[places[kept]], described.weights[kept]
        )

    item_slots = parameters.slots(corpus.items.keys[items])
    user_slots = parameters.slots(corpus.users.keys[users[:0] if recipe.unit else users])
    sides = side(corpus.item_features, items), side(corpus.user_features, users)
    centre = recipe.weighting.centre
    if len(centre) == corpus.item_dense.shape[1]:
        dense, dense_slots = centred(corpus.item_dense[items], centre), parameters.slots(dense_keys(recipe))
    else:
        dense, dense_slots = np.zeros((len(items), 0), np.float32), item_slots[:0]
    rates = np.ones(len(parameters.keys), np.float32)
    for slots, shares in rated:
        rates[slots] = shares
    # Every entry of a `vector` moves at each step, so each moves less.
    rates[dense_slots] = min(1, PROJECTION_RATE / np.sqrt(max(len(centre), 1)))
    return Course(
        recipe,
        parameters,
        users,
        items,
        bounds,
        local,
        item_slots,
        user_slots,
        *sides,
        dense,
        dense_slots,
        rates,
    )
