"""Online learning: fold new events into a generation without disturbing the rest of it.

Only the rows of the events' own items and users move, with features that are still young. Replayed events
stand beside the new ones as negatives, so that a row is pushed as much as it is pulled.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.jit import kernel
from foldin.arrays.keytable import MISSING
from foldin.data.corpus import Corpus
from foldin.data.histories import Histories, Touches
from foldin.model import Recipe
from foldin.model.kernels import strength
from foldin.model.lists import paired
from foldin.model.sums import bounds_of
from foldin.trainer.fit.course import Course, joined, make_course, ones, rate_by_carriers
from foldin.trainer.fit.events import Events, positions
from foldin.trainer.fit.parameters import Parameters
from foldin.trainer.fit.vectors import ItemSums
from foldin.trainer.kernels import softmax_passes

PASSES = 4
MATURE = 1_000  # lessons after which a feature waits for the next generation
MOST_PER_USER = 256  # new events at a time
CONTEXT = 64  # of a user's latest items, which describe them
CONTRASTS = 4
REPLAYED = 64  # events at least, and users in a batch at most
COUNTED_ITEMS = 100_000  # a larger catalogue's events are counted from a sample
TRACE = 1e-6  # a rate that keeps a trained feature in the sums


@kernel
def _standing(pool: Touches, starts: Array, stops: Array, items: Array, signs: Array) -> None:
    """Write the sign that each item has in its history. It is usually among the last entries."""
    for k in range(items.size):
        for at in range(stops[k] - 1, starts[k] - 1, -1):
            if pool.items[at] == items[k]:
                signs[k] = np.sign(pool.weights[at])
                break


def _new_events(histories: Histories, user_rows: Array, item_rows: Array, weights: Array) -> Events:
    """Each user's last few pairs, once each, with the sign that their history has. An erased one has none."""
    kept = np.nan_to_num(weights) != 0
    users, items, weights = user_rows[kept][::-1], item_rows[kept][::-1], weights[kept][::-1]
    _, latest = np.unique(paired(users, items), return_index=True)
    latest = latest[np.lexsort((latest, users[latest]))]
    owners = users[latest]
    latest = latest[np.arange(len(latest)) - np.searchsorted(owners, owners) < MOST_PER_USER]
    users, items, signs = (
        users[latest].astype(np.int32),
        items[latest].astype(np.int32),
        np.zeros(len(latest)),
    )
    _standing(histories.pool, histories.starts[users], histories.stops[users], items, signs)
    strengths = strength(signs * np.minimum(np.abs(weights[latest]), 1e6)).astype(np.float32)
    return Events(users, items, strengths, 0 * strengths).take(np.flatnonzero(signs))


def _stored(histories: Histories, users: Array, found: Array) -> Events:
    strengths = strength(histories.pool.weights[found]).astype(np.float32)
    events = Events(users.astype(np.int32), histories.pool.items[found], strengths, 0 * strengths)
    return events.take(np.flatnonzero(strengths))


def _replayed(histories: Histories, count: int, random: np.random.Generator) -> Events:
    """About `count` stored events, each as likely as another, short of a crawler's."""
    users = random.integers(len(histories.starts), size=8 * count)
    lengths = np.minimum(histories.stops[users] - histories.starts[users], MOST_PER_USER)
    draws = random.random(count if lengths.any() else 0) * lengths.sum()
    chosen = np.searchsorted(np.cumsum(lengths), draws, "right")
    found = histories.stops[users[chosen]] - 1 - random.integers(lengths[chosen])
    return _stored(histories, users[chosen], found)


def _contrasts(histories: Histories, new: Events) -> Events:
    """A few likes of each user who has a new dislike. It is pushed away only beside something wanted."""
    users = np.unique(new.users[new.strengths < 0])
    found, owners = positions(histories, users, CONTEXT)
    liked = histories.pool.weights[found] > 0
    found, owners = found[liked], owners[liked]
    latest = np.searchsorted(owners, owners, "right") - np.arange(len(owners)) <= CONTRASTS
    return _stored(histories, users[owners[latest]], found[latest])


def _with_pasts(corpus: Corpus, idf: Array, parameters: Parameters, course: Course) -> Course:
    """Give each user one more feature, which is fixed: the sum of their items that are not in the course."""
    found, owners = positions(corpus.histories, course.users, CONTEXT)
    items = corpus.histories.pool.items[found]
    taught = paired(course.events.users, course.items[course.events.items])
    past = ~np.isin(paired(owners, items), taught)
    items, places = np.unique(items[past], return_inverse=True)
    bounds = bounds_of(np.bincount(owners[past], minlength=len(course.users)))
    weights = strength(corpus.histories.pool.weights[found[past]]).astype(np.float32)
    vectors = ItemSums(corpus, course.recipe, idf, items).of(parameters)
    sums = csr_array((weights, places, bounds), (len(course.users), len(items))) @ vectors
    local, has_past = course.parameters, np.diff(bounds) > 0
    slots = local.slots(np.arange(np.count_nonzero(has_past)))  # no hash will be one of these few keys
    local.table[slots, : local.dim] = sums[has_past, :-1]
    pasts = ones(slots)._replace(bounds=bounds_of(has_past))
    rates = np.append(course.rates, np.zeros(len(slots), np.float32))
    return replace(course, user_features=joined(course.user_features, pasts), rates=rates)


def _known(histories: Histories, course: Course) -> tuple[Array, Array]:
    """The pairs of the course's users and items that are in the histories, and so are no negatives."""
    found, users = positions(histories, course.users)
    items = histories.pool.items[found]
    among = np.isin(items, course.items)
    return users[among], np.searchsorted(course.items, items[among])


def _softmax(corpus: Corpus, course: Course, random: np.random.Generator) -> softmax_passes.Softmax:
    """With no uniform negatives, whose rows would have to move too."""
    rule, visits = softmax_passes.plan(
        course.bounds, course.recipe.sharpness, course.recipe.settings["l2"] or 0
    )
    rule = rule._replace(negatives=0, users=min(len(visits), REPLAYED))
    per_batch = len(course.events.items) * rule.users / len(visits)
    every_count = corpus.histories.item_counts
    stride = len(every_count) // COUNTED_ITEMS + 1
    counts = np.maximum(every_count[course.items], 1)
    corrections = softmax_passes.surprise(
        per_batch * counts / max(every_count[::stride].sum() * stride, counts.sum())
    )
    return softmax_passes.Softmax(course.parameters.table, course.lessons(corrections, random), rule, visits)


def fold_in(
    corpus: Corpus,
    recipe: Recipe,
    idf: Array,
    parameters: Parameters,
    interactions: tuple[Array, Array, Array],
    seed: int,
) -> tuple[Array, Array]:
    """Learn from user rows, item rows and weights that the corpus holds.

    Returns the changed slots, and the lessons that each had before.
    """
    random = np.random.default_rng(seed)
    new = _new_events(corpus.histories, *interactions)
    if not len(new.items):
        return NO_ROWS, np.zeros(0, np.float32)
    replayed = _replayed(corpus.histories, max(REPLAYED, len(new.items) // 8), random)
    events = Events(*map(np.concatenate, zip(new, replayed, _contrasts(corpus.histories, new), strict=True)))
    # A replayed copy of a new event would let the item predict itself.
    _, order = np.unique(paired(events.users, events.items), return_index=True)

    untrained = new.items[parameters.keys.find(corpus.items.keys[new.items]) == MISSING]
    arriving = corpus.item_features.indices[corpus.item_features.positions(untrained)]

    def feature_rates(features: Array, _: Array) -> Array:
        """A feature that is newer than the generation learns at full speed.

        One that only a trained item has would be a second id for it, and waits for another carrier.
        """
        carriers = np.maximum(corpus.feature_counts[features], 1)
        newer = idf[features] == np.float32(recipe.weighting.unseen)
        trained = parameters.keys.find(corpus.features.keys[features]) != MISSING
        worthwhile = (carriers > 1) | trained | np.isin(features, arriving)
        older = np.maximum(rate_by_carriers(features, carriers), TRACE * trained)
        rates: Array = np.where(newer, worthwhile, older)
        return rates

    # Training runs on a copy of the few rows involved, so its cost does not depend on the table's size.
    local = Parameters.blank(recipe)
    course = make_course(corpus, recipe, idf, local, events.take(order), feature_rates)
    slots = parameters.keys.find(local.keys.keys)
    local.unpack(local.keys.keys[slots != MISSING], parameters.packed(slots[slots != MISSING]))
    taught = course.taught(order < len(new.items))
    moving = (taught > 0) & (local.lessons < MATURE)
    own = np.concatenate((course.item_slots, course.user_slots))
    # The paper's losses push on drawn negatives, so there every id in the course moves.
    moving[own] = taught[own] > 0 if recipe.unit else True
    course.rates *= moving

    engine = (
        _softmax(corpus, _with_pasts(corpus, idf, parameters, course), random)
        if recipe.unit
        else course.descent(1, _known(corpus.histories, course))
    )
    for _ in range(PASSES):
        engine.epoch(int(random.integers(2**32)))
    changed = np.flatnonzero(moving)
    changed = changed[local.sound(changed)]
    before = local.lessons[changed]
    local.lessons[changed] += PASSES * taught[changed]
    return parameters.unpack(local.keys.keys[changed], local.packed(changed)), before
