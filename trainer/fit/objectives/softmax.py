"""The default model: a sampled softmax over cosines, in which a user is the sum of their items."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from foldin.arrays import Array
from foldin.arrays.csr import bounds_of, paired
from foldin.data.corpus import Corpus
from foldin.model import ModelConfig
from foldin.model.encoders.sums import single
from foldin.model.encoders.users import strength
from foldin.model.events import Events, latest_positions
from foldin.trainer.fit.objectives.base import Epoch, Objective
from foldin.trainer.fit.parameters import Parameters
from foldin.trainer.fit.training_set import TrainingSet, joined, one_each
from foldin.trainer.kernels import softmax_passes
from foldin.trainer.kernels.item_updates import ItemData
from foldin.trainer.kernels.softmax import BatchPlan, SoftmaxData

HALF_LIFE = 0.2  # of an interaction's weight as a target, as a share of all interactions
PROJECTION_START = 0.5
ONLINE_CONTEXT = 128  # how many of a user's latest items describe them in an online step
ONLINE_BATCH = 64  # users
COUNTED_ITEMS = 100_000  # a larger catalogue's events are counted from a sample


def _plan(data: TrainingSet, config: ModelConfig) -> tuple[BatchPlan, Array]:
    return softmax_passes.plan_batches(data.bounds, config.inverse_temperature, config.settings["l2"] or 0)


def item_data(data: TrainingSet, learning_rate: float, start: float, random: np.random.Generator) -> ItemData:
    """The items as kernels take them. This also gives fresh rows a random start of about this length."""
    lengths = start * data.rates
    lengths[data.dense_slots] = PROJECTION_START
    softmax_passes.start_fresh(data.parameters.table, np.arange(len(lengths)), lengths, random)
    dense_rows, rates = np.full(len(data.items), -1, np.int32), data.rates * np.float32(learning_rate)
    dense_rows[data.dense.places] = np.arange(len(data.dense.places))
    return ItemData(
        data.item_slots, data.item_features, dense_rows, data.dense.values, data.dense_slots, rates
    )


def item_shares(data: TrainingSet) -> Array:
    """The share of all the corpus's interactions that each of the set's items has."""
    every_count = data.corpus.histories.item_counts
    stride, counts = len(every_count) // COUNTED_ITEMS + 1, np.maximum(every_count[data.items], 1)
    shares: Array = counts / max(every_count[::stride].sum() * stride, counts.sum())
    return shares


def _kernel_data(
    data: TrainingSet, config: ModelConfig, logq: Array, random: np.random.Generator
) -> SoftmaxData:
    _, items, strengths, ages = data.events
    targets = np.maximum(strengths, 0) * np.exp2(-ages / HALF_LIFE)
    catalogue = item_data(data, config.learning_rate, softmax_passes.START, random)
    return SoftmaxData(catalogue, data.user_features, data.bounds, items, strengths, targets, logq)


def _with_pasts(data: TrainingSet, config: ModelConfig, stored: Parameters) -> TrainingSet:
    """Give each user one more feature, which is fixed: the sum of their items that are not in the set."""
    pool = data.corpus.histories.pool
    found, owners = latest_positions(data.corpus.histories, data.users, ONLINE_CONTEXT)
    past = ~np.isin(
        paired(owners, pool.items[found]), paired(data.events.users, data.items[data.events.items])
    )
    items, places = np.unique(pool.items[found[past]], return_inverse=True)
    bounds = bounds_of(np.bincount(owners[past], minlength=len(data.users)))
    weights = strength(pool.weights[found[past]]).astype(np.float32)
    vectors = stored.encode_items(data.corpus, config, data.idf, items)[0]
    sums = csr_array((weights, places, bounds), (len(data.users), len(items))) @ vectors
    local, has_past = data.parameters, np.diff(bounds) > 0
    slots = local.slots(np.arange(np.count_nonzero(has_past)))  # no hash will be one of these few keys
    local.table[slots, : local.dim] = sums[has_past]
    pasts = one_each(slots)._replace(bounds=bounds_of(has_past))
    rates = np.append(data.rates, np.zeros(len(slots), np.float32))
    return replace(data, user_features=joined(data.user_features, pasts), rates=rates)


class SoftmaxObjective(Objective):
    learning_rate, small_catalogue_dim, temperatures = 0.1, 128, (1 / 5, 1 / 14, 1 / 4.5)
    learns_order = True

    def blank_parameters(self, dim: int) -> Parameters:
        table = np.zeros((0, softmax_passes.row_width(dim)), np.float32)
        return Parameters(dim, table, lambda rows: rows[:, : dim + 1])

    def informative(self, corpus: Corpus, events: Events) -> Events:
        """A user's only item, with nothing else known about them, has nothing to be predicted from."""
        (users, bounds), features = events.by_user(), corpus.user_features
        lengths = np.bincount(latest_positions(corpus.histories, users, 2)[1], minlength=len(users))
        useful = (lengths > 1) | (features.stops[users] > features.starts[users])
        return events.take(np.repeat(useful, np.diff(bounds)))

    def users_with_ids(self, users: Array) -> Array:
        return users[:0]

    def epoch(
        self, data: TrainingSet, config: ModelConfig, random: np.random.Generator, threads: int
    ) -> Epoch:
        plan, visits = _plan(data, config)
        logq = softmax_passes.corrections(plan, visits, data.bounds, data.events.items, len(data.items))
        passes = softmax_passes.Softmax(
            data.parameters.table, _kernel_data(data, config, logq, random), plan, visits, threads
        )

        def run(seed: int, between: Callable[[], None]) -> None:
            # Validation moves the temperature between epochs.
            passes.plan = plan._replace(inverse_temperature=single(config.inverse_temperature))
            passes.epoch(seed, between)

        return run

    def moving_ids(self, update_counts: Array) -> Array:
        return update_counts > 0

    def online_epoch(
        self, data: TrainingSet, config: ModelConfig, stored: Parameters, random: np.random.Generator
    ) -> Epoch:
        """There are no uniform negatives, because their rows would have to move too."""
        data = _with_pasts(data, config, stored)
        plan, visits = _plan(data, config)
        plan = plan._replace(negatives=0, users=min(len(visits), ONLINE_BATCH))
        expected = item_shares(data) * len(data.events.items) * plan.users / len(visits)
        # The logQ correction assumes that a batch is a fair sample, but new events are all in it. An item
        # with twenty of them is pulled twenty times, so it must be pushed twenty times as hard, or it would
        # be learned as if it had that share of all interactions.
        times, chance = np.bincount(data.events.items), plan.users / len(visits)
        times_if_present = times * chance / (1 - (1 - chance) ** times)
        logq = np.log(times_if_present / expected).astype(np.float32)
        kernel_data = _kernel_data(data, config, logq, random)
        return softmax_passes.Softmax(data.parameters.table, kernel_data, plan, visits).epoch
