"""Online learning: fold new events into a generation without disturbing the rest of it.

Only the rows of the events' own items and users move, with features that have had few updates. Replayed
events stand beside the new ones as negatives, so that a row is pushed as much as it is pulled.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from foldin.arrays import Array
from foldin.arrays.csr import paired
from foldin.arrays.jit import kernel
from foldin.arrays.keytable import MISSING
from foldin.data.corpus import Corpus
from foldin.data.histories import Histories
from foldin.model import ModelConfig
from foldin.model.encoders.order import OrderNetwork
from foldin.model.encoders.users import strength
from foldin.model.events import Events, latest_positions
from foldin.trainer.fit.objectives import objective_of
from foldin.trainer.fit.objectives.order import LEAD_IN, online_epoch, step_events
from foldin.trainer.fit.parameters import SALTS, Parameters
from foldin.trainer.fit.training_set import TrainingSet, make_training_set, rate_by_doc_freq

PASSES, ORDER_PASSES = 4, 2
MATURE = 1_000  # after this many updates, a feature waits for the next generation
MOST_PER_USER = 256  # new events in one step
CONTRASTS, CONTRAST_WINDOW = 4, 64  # how many likes go with a dislike, from how many of the latest items
FEWEST_REPLAYED = 64
REPLAYED_TARGETS = 4  # how many of a replayed user's latest events the order encoder predicts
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
    """Each user's latest distinct new items, signed by their total weight in the history.

    An item that is no longer in the history, or whose weights cancel, is dropped.
    """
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
    """Recent likes of each user with a new dislike, since the softmax has no gradient without a positive."""
    users = np.unique(new.users[new.strengths < 0])
    found, owners = latest_positions(histories, users, CONTRAST_WINDOW)
    liked = histories.pool.weights[found] > 0
    found, owners = found[liked], owners[liked]
    latest = np.searchsorted(owners, owners, "right") - np.arange(len(owners)) <= CONTRASTS
    return _stored(histories, users[owners[latest]], found[latest])


@dataclass
class OnlineStep:
    """Learns from interactions that the corpus holds, on a copy of the few rows that they involve."""

    corpus: Corpus
    config: ModelConfig
    idf: Array
    parameters: Parameters
    random: np.random.Generator

    def __post_init__(self) -> None:
        self.objective = objective_of(self.config.settings["loss"])
        self.changed: list[Array] = []  # slots
        self.counts_before: list[Array] = []  # their update counts before the step

    def run(self, user_rows: Array, item_rows: Array, weights: Array) -> None:
        histories, random = self.corpus.histories, self.random
        new = self.objective.informative(self.corpus, _new_events(histories, user_rows, item_rows, weights))
        if not len(new.items):
            return
        replayed = _replayed(histories, max(FEWEST_REPLAYED, len(new.items) // 8), random)
        events = Events(*map(np.concatenate, zip(new, replayed, _contrasts(histories, new), strict=True)))
        # A replayed copy of a new event would let the item predict itself.
        _, order = np.unique(paired(events.users, events.items), return_index=True)
        with self._local_copy("embedding", events.take(order), order < len(new.items), PASSES) as data:
            epoch = self.objective.online_epoch(data, self.config, self.parameters, random)
            for _ in range(PASSES):
                epoch(int(random.integers(2**32)), lambda: None)
        if self.config.order:
            self._learn_order(
                self.config.order, user_rows[(weights > 0) & np.isin(user_rows, new.users)], replayed.users
            )

    def _learn_order(self, network: OrderNetwork, new_users: Array, replayed_users: Array) -> None:
        """`new_users` names a user once for each new like. Those are taken to be their latest events."""
        users = np.union1d(new_users, replayed_users)
        new_counts = np.bincount(np.searchsorted(users, new_users), minlength=len(users)).clip(
            0, MOST_PER_USER
        )
        target_counts = np.where(new_counts, new_counts, REPLAYED_TARGETS)
        events, begins = step_events(self.corpus, users, target_counts + LEAD_IN)
        kept, bounds = events.by_user()
        new_counts, target_counts = (
            counts[np.searchsorted(users, kept)] for counts in (new_counts, target_counts)
        )
        # The item before the new events moves too, so that it learns what follows it.
        firsts = np.where(new_counts, bounds[1:] - new_counts - 1, bounds[1:])
        is_new = np.arange(len(begins)) >= np.repeat(firsts, np.diff(bounds))
        if is_new.any():
            with self._local_copy("order", events, is_new, ORDER_PASSES) as data:
                for _ in range(ORDER_PASSES):
                    online_epoch(data, begins, target_counts, network, self.random)

    def _feature_rates(self, salt: int, new_items: Array, features: Array, _: Array) -> Array:
        """A feature that at most one record had when the generation was trained learns at the full rate.

        An untrained feature of one trained item would be a second id for it, so it waits for another item.
        """
        corpus, stored = self.corpus, self.parameters.keys
        untrained = new_items[stored.find(corpus.items.keys[new_items] ^ salt) == MISSING]
        arriving = corpus.item_features.indices[corpus.item_features.positions(untrained)]
        doc_freq = np.maximum(corpus.feature_counts[features], 1)
        newer = self.idf[features] == np.float32(self.config.weighting.unseen)
        trained = stored.find(corpus.features.keys[features] ^ salt) != MISSING
        worthwhile = (doc_freq > 1) | trained | np.isin(features, arriving)
        rates: Array = np.where(
            newer, worthwhile, np.maximum(rate_by_doc_freq(features, doc_freq), FROZEN_RATE * trained)
        )
        return rates

    @contextmanager
    def _local_copy(self, encoder: str, events: Events, is_new: Array, passes: int) -> Iterator[TrainingSet]:
        """The events, with copies of their rows. Those that may move are stored again afterwards."""
        stored, objective, centre = self.parameters, self.objective, self.config.weighting.centre
        local, rates = (
            objective.blank_parameters(stored.dim),
            partial(self._feature_rates, SALTS[encoder], events.items[is_new]),
        )
        data = make_training_set(
            self.corpus, self.idf, centre, local, events, objective.users_with_ids, rates, encoder
        )
        slots = stored.keys.find(local.keys.keys)
        local.unpack(local.keys.keys[slots != MISSING], stored.pack(slots[slots != MISSING]))
        updates, ids = data.update_counts(is_new), np.concatenate((data.item_slots, data.user_slots))
        moving = (updates > 0) & (local.update_counts < MATURE)
        moving[ids] = objective.moving_ids(updates[ids])
        data.rates *= moving
        yield data
        changed = np.flatnonzero(moving)
        changed = changed[local.are_finite(changed)]
        self.counts_before.append(local.update_counts[changed])
        local.update_counts[changed] += passes * updates[changed]
        self.changed.append(stored.unpack(local.keys.keys[changed], local.pack(changed)))
