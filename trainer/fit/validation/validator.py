"""A quick look at how well the embeddings alone rank held-out items, cheap enough to take between epochs."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.csr import Csr, bounds_of
from foldin.model import ModelConfig
from foldin.model.encoders.items import NO_DENSE
from foldin.model.encoders.users import WINDOW, geometry_of, strength
from foldin.model.events import latest_positions
from foldin.trainer.fit.parameters import Parameters
from foldin.trainer.fit.validation.holdout import Holdout

USERS, TARGETS = 500, 3_000
POPULAR, OTHERS = 500, 500  # negatives: the most popular items, and a sample that stands for all the rest
FEWEST_TARGETS = 200  # below this, readings are noise
DEPTH = 10  # the rank that earns half a point


class Reading(NamedTuple):
    validation_score: float  # the mean of DEPTH / (DEPTH + rank)
    personal_gain: float  # what knowing the user adds to a held-out item's log-likelihood, in nats


class Validator:
    def __init__(
        self, holdout: Holdout, config: ModelConfig, idf: Array, random: np.random.Generator
    ) -> None:
        corpus, counts = holdout.corpus, holdout.corpus.histories.item_counts
        queries = holdout.known.sample(USERS, random)
        chosen = random.permutation(np.flatnonzero(counts[queries.relevant.indices] > 0))[:TARGETS]
        self._askers, targets = queries.relevant.owners()[chosen], queries.relevant.indices[chosen]
        self._shares = np.bincount(self._askers)[self._askers] ** -0.5
        self.usable = len(targets) >= FEWEST_TARGETS

        ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        negatives = np.append(ranked[:POPULAR], random.permutation(ranked[POPULAR:])[:OTHERS])
        self._stands_for = np.ones(len(negatives), np.float32)
        self._stands_for[POPULAR:] = max(1, (len(ranked) - POPULAR) / OTHERS)
        found, owners = latest_positions(corpus.histories, queries.users, WINDOW // 2)
        past = corpus.histories.pool.take(found)
        self._items, places = np.unique(np.concatenate((negatives, targets, past.items)), return_inverse=True)
        self._negatives, self._targets, places = np.split(places, np.cumsum((len(negatives), len(targets))))
        bounds = bounds_of(np.bincount(owners, minlength=len(queries)))
        self._pasts = Csr.of(bounds, places, strength(past.weights))
        self._seen = self._pasts.contains(np.tile(self._negatives, (len(queries), 1)))
        self._corpus, self._config, self._idf, self._users = corpus, config, idf, queries.users

    def _user_vectors(self, parameters: Parameters, item_vectors: Array) -> Array:
        corpus, pasts = self._corpus, self._pasts
        users = corpus.user_features, corpus.users.keys, self._users
        vectors = parameters.sum_records(corpus, self._idf, *users, NO_DENSE, NO_ROWS)[:, :-1]
        geometry, factors = (
            geometry_of(self._config.settings["loss"]),
            np.ones((len(item_vectors), 2), np.float32),
        )
        for vector, start, stop in zip(vectors, pasts.bounds, pasts.bounds[1:], strict=False):
            geometry.encode_user(
                vector, item_vectors, factors[:, 0], pasts.indices[start:stop], pasts.weights[start:stop]
            )
        return vectors

    def read(self, parameters: Parameters) -> Reading:
        items, biases = parameters.encode_items(self._corpus, self._config, self._idf, self._items)
        users = self._user_vectors(parameters, items) * np.float32(self._config.inverse_temperature)

        def logits(users: Array) -> tuple[Array, Array]:
            """Of each user's negatives, and of each target."""
            negatives = np.clip(users @ items[self._negatives].T + biases[self._negatives], -60, 60)
            negatives[self._seen] = -60
            targets = np.einsum("ij,ij->i", users[self._askers], items[self._targets])
            return negatives, targets + biases[self._targets]

        def likelihood(negatives: Array, targets: Array) -> float:
            partitions = np.log(np.exp(negatives) @ self._stands_for)
            return float(np.average(targets - partitions[self._askers], weights=self._shares))

        negatives, targets = logits(users)
        ranks = (negatives[self._askers] > targets[:, None] + 1e-4) @ self._stands_for
        score = float(np.average(DEPTH / (DEPTH + ranks), weights=self._shares))
        impersonal = likelihood(*logits(np.tile(users.mean(axis=0), (len(users), 1))))
        return Reading(score, likelihood(negatives, targets) - impersonal)
