"""The paper's model, under any of its losses. Each user and item has an id among its features."""

from dataclasses import replace

import numpy as np

from foldin.arrays import Array
from foldin.arrays.csr import Csr, bounds_of
from foldin.model import Blend, ModelConfig, TermWeight
from foldin.model.events import latest_positions
from foldin.trainer.fit.objectives.base import Epoch, Objective
from foldin.trainer.fit.parameters import Parameters
from foldin.trainer.fit.training_set import TrainingSet, joined, one_each
from foldin.trainer.kernels import descent

BIAS_WEIGHTS = {"learned": 0.5, "popularity": 0.3, "recent_popularity": 0.1, "latest_popularity": 0.1}


def _epoch(data: TrainingSet, config: ModelConfig, threads: int, known: tuple[Array, Array] | None) -> Epoch:
    def side(*parts: Csr) -> descent.Side:
        return descent.Side(data.parameters.table, joined(*parts))

    events, count, settings = data.events, len(data.items), config.settings
    if not count:
        return lambda seed, between: None
    (places, values), entries = data.dense, data.dense_slots
    dense = Csr(
        bounds_of(np.bincount(places, minlength=count) * len(entries)),
        np.tile(entries, len(places)),
        values.ravel(),
    )
    users = side(one_each(data.user_slots), data.user_features)
    items = side(one_each(data.item_slots), data.item_features, dense)
    loss = descent.Objective(settings["loss"], config.dim, config.learning_rate, settings["l2"] or 0)
    passes = descent.Descent(
        loss, users, items, events.users, events.items, events.strengths, count, known, threads
    )
    return lambda seed, between: passes.epoch(seed)


class PaperObjective(Objective):
    learning_rate, small_catalogue_dim, temperatures = 0.05, 64, (1.0, 1.0, 1.0)
    learns_order = False

    def blank_parameters(self, dim: int) -> Parameters:
        table = np.zeros((0, descent.row_width(dim)), np.float32)
        return Parameters(dim, table, lambda rows: np.column_stack(descent.vectors(rows, dim)))

    def prior_blend(self, blend: Blend) -> Blend:
        terms = blend.terms | {"embedding": TermWeight(0.7, 0.7)}
        return replace(blend, terms=terms, bias=dict.fromkeys(blend.bias, 0.0) | BIAS_WEIGHTS)

    def users_with_ids(self, users: Array) -> Array:
        return users

    def epoch(
        self, data: TrainingSet, config: ModelConfig, random: np.random.Generator, threads: int
    ) -> Epoch:
        return _epoch(data, config, threads, None)

    def moving_ids(self, update_counts: Array) -> Array:
        """These losses push on the negatives that they draw, so every id moves."""
        return np.ones(len(update_counts), np.bool_)

    def online_epoch(
        self, data: TrainingSet, config: ModelConfig, stored: Parameters, random: np.random.Generator
    ) -> Epoch:
        """What a user has touched before is no negative, although it is not among these events."""
        found, users = latest_positions(data.corpus.histories, data.users)
        items = data.corpus.histories.pool.items[found]
        among = np.isin(items, data.items)
        return _epoch(data, config, 1, (users[among], np.searchsorted(data.items, items[among])))
