"""Online learning: fold new events into a generation without disturbing the rest of it.

Only the rows of the events' own items and users move, with features that have had few updates. Replayed
events stand beside the new ones as negatives, so that a row is pushed as much as it is pulled.
"""

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.csr import paired
from foldin.arrays.jit import kernel
from foldin.arrays.keytable import MISSING
from foldin.data.corpus import Corpus
from foldin.data.histories import Histories
from foldin.model import ModelConfig
from foldin.model.encoders.users import strength
from foldin.model.events import Events, latest_positions
from foldin.trainer.fit.objectives import objective_of
from foldin.trainer.fit.parameters import Parameters
from foldin.trainer.fit.training_set import make_training_set, rate_by_doc_freq

PASSES = 4
MATURE = 1_000  # after this many updates, a feature waits for the next generation
MOST_PER_USER = 256  # new events in one step
CONTRASTS, CONTRAST_WINDOW = 4, 64  # how many likes go with a dislike, from how many of the latest items
FEWEST_REPLAYED = 64
FROZEN_RATE = 1e-6  # keeps a trained feature in the sums without moving it


@kernel
def _read_signs(pool: tuple[Array, Array], starts: Array, stops: Array, items: Array, signs: Array) -> None:
    """Write the sign that each item has in its history. It is usually among the last entries."""
    for k in range(items.size):
        for at in range(stops[k] - 1, starts[k] - 1, -1):
            if pool[0][at] == items[k]:
                signs[k] = np.sign(pool[1][at])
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
    pool = histories.pool.items, histories.pool.weights
    _read_signs(pool, histories.starts[users], histories.stops[users], items, signs)
    strengths = strength(signs * np.minimum(np.abs(weights[latest]), 1e6)).astype(np.float32)
    return Events(users, items, strengths, 0 * strengths).take(np.flatnonzero(signs))


def _stored(histories: Histories, users: Array, found: Array) -> Events:
    strengths = strength(histories.pool.weights[found]).astype(np.float32)
    events = Events(users.astype(np.int32), histories.pool.items[found], strengths, 0 * strengths)
    return events.take(np.flatnonzero(strengths))


def _replayed(histories: Histories, count: int, random: np.random.Generator) -> Events:
    """About `count` stored events, each as likely as another, except that a crawler's count for less."""
    users = random.integers(len(histories.starts), size=8 * count)
    lengths = np.minimum(histories.stops[users] - histories.starts[users], MOST_PER_USER)
    draws = random.random(count if lengths.any() else 0) * lengths.sum()
    chosen = np.searchsorted(np.cumsum(lengths), draws, "right")
    found = histories.stops[users[chosen]] - 1 - random.integers(lengths[chosen])
    return _stored(histories, users[chosen], found)


def _contrasts(histories: Histories, new: Events) -> Events:
    """A few likes of each user who has a new dislike. It is pushed away only beside something wanted."""
    users = np.unique(new.users[new.strengths < 0])
    found, owners = latest_positions(histories, users, CONTRAST_WINDOW)
    liked = histories.pool.weights[found] > 0
    found, owners = found[liked], owners[liked]
    latest = np.searchsorted(owners, owners, "right") - np.arange(len(owners)) <= CONTRASTS
    return _stored(histories, users[owners[latest]], found[latest])


def fold_in(
    corpus: Corpus,
    config: ModelConfig,
    idf: Array,
    parameters: Parameters,
    interactions: tuple[Array, Array, Array],
    seed: int,
) -> tuple[Array, Array]:
    """Learn from user rows, item rows and weights that the corpus holds.

    Returns the changed slots, and the update count that each had before.
    """
    random = np.random.default_rng(seed)
    objective, centre = objective_of(config.settings["loss"]), config.weighting.centre
    new = objective.informative(corpus, _new_events(corpus.histories, *interactions))
    if not len(new.items):
        return NO_ROWS, np.zeros(0, np.float32)
    replayed = _replayed(corpus.histories, max(FEWEST_REPLAYED, len(new.items) // 8), random)
    events = Events(*map(np.concatenate, zip(new, replayed, _contrasts(corpus.histories, new), strict=True)))
    # A replayed copy of a new event would let the item predict itself.
    _, order = np.unique(paired(events.users, events.items), return_index=True)

    untrained = new.items[parameters.keys.find(corpus.items.keys[new.items]) == MISSING]
    arriving = corpus.item_features.indices[corpus.item_features.positions(untrained)]

    def feature_rates(features: Array, _: Array) -> Array:
        """A feature that is newer than the generation learns at full speed.

        One that only a trained item has would be a second id for it, and waits for another item.
        """
        doc_freq = np.maximum(corpus.feature_counts[features], 1)
        newer = idf[features] == np.float32(config.weighting.unseen)
        trained = parameters.keys.find(corpus.features.keys[features]) != MISSING
        worthwhile = (doc_freq > 1) | trained | np.isin(features, arriving)
        older = np.maximum(rate_by_doc_freq(features, doc_freq), FROZEN_RATE * trained)
        rates: Array = np.where(newer, worthwhile, older)
        return rates

    # Training runs on a copy of the few rows involved, so its cost does not depend on the table's size.
    local = objective.blank_parameters(config.dim)
    data = make_training_set(
        corpus, idf, centre, local, events.take(order), objective.users_with_ids, feature_rates
    )
    slots = parameters.keys.find(local.keys.keys)
    local.unpack(local.keys.keys[slots != MISSING], parameters.pack(slots[slots != MISSING]))
    updates = data.update_counts(order < len(new.items))
    moving = (updates > 0) & (local.update_counts < MATURE)
    ids = np.concatenate((data.item_slots, data.user_slots))
    moving[ids] = objective.moving_ids(updates[ids])
    data.rates *= moving

    epoch = objective.online_epoch(data, config, parameters, random)
    for _ in range(PASSES):
        epoch(int(random.integers(2**32)), lambda: None)
    changed = np.flatnonzero(moving)
    changed = changed[local.are_finite(changed)]
    before = local.update_counts[changed]
    local.update_counts[changed] += PASSES * updates[changed]
    return parameters.unpack(local.keys.keys[changed], local.pack(changed)), before
