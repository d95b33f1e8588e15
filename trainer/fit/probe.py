"""A quick look at how well the embeddings alone rank hidden items, cheap enough to take between epochs."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from foldin.arrays import Array, inverse_lengths
from foldin.model import Recipe
from foldin.model.kernels import WINDOW, strength
from foldin.model.sums import bounds_of
from foldin.trainer.fit.events import positions
from foldin.trainer.fit.holdout import Holdout
from foldin.trainer.fit.parameters import Parameters
from foldin.trainer.fit.vectors import ItemSums, Sums

USERS, TARGETS = 500, 3_000
POPULAR, OTHERS = 500, 500  # rivals; the others are a sample that stands for all the rest
FEWEST_TARGETS = 200  # below this, readings are noise
DEPTH = 10  # the rank that earns half a point


class Reading(NamedTuple):
    merit: float  # the mean of DEPTH / (DEPTH + rank)
    personal: float  # what knowing the user adds to a hidden item's log-likelihood


class Probe:
    def __init__(self, holdout: Holdout, recipe: Recipe, idf: Array, random: np.random.Generator) -> None:
        corpus, counts = holdout.corpus, holdout.corpus.histories.item_counts
        questions = holdout.known.sample(USERS, random)
        askers = np.repeat(np.arange(len(questions)), np.diff(questions.wanted.bounds))
        chosen = random.permutation(np.flatnonzero(counts[questions.wanted.items] > 0))[:TARGETS]
        self._askers, targets = askers[chosen], questions.wanted.items[chosen]
        self._shares = np.bincount(self._askers)[self._askers] ** -0.5
        self.usable = len(targets) >= FEWEST_TARGETS

        ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        rivals = np.append(ranked[:POPULAR], random.permutation(ranked[POPULAR:])[:OTHERS])
        self._stands_for = np.ones(len(rivals), np.float32)
        self._stands_for[POPULAR:] = max(1, (len(ranked) - POPULAR) / OTHERS)
        found, owners = positions(corpus.histories, questions.users, WINDOW // 2)
        past = corpus.histories.pool.take(found)
        items, places = np.unique(np.concatenate((rivals, targets, past.items)), return_inverse=True)
        self._rivals, self._targets, places = np.split(places, np.cumsum((len(rivals), len(targets))))
        bounds = bounds_of(np.bincount(owners, minlength=len(questions)))
        self._pasts = csr_array(
            (strength(past.weights).astype(np.float32), places, bounds), (len(questions), len(items))
        )
        self._seen = self._pasts[:, self._rivals].nonzero()
        self._items = ItemSums(corpus, recipe, idf, items)
        self._users = Sums(corpus, corpus.user_features, questions.users, corpus.users.keys, idf)

    def read(self, parameters: Parameters, sharpness: float) -> Reading:
        items, users = self._items.of(parameters), self._users.of(parameters)[:, :-1]
        if parameters.unit:
            users += (self._pasts @ items)[:, :-1]
            users *= inverse_lengths(users)[:, None]
        rivals, targets = items[self._rivals], items[self._targets]
        matches, wanted = (
            users @ rivals[:, :-1].T,
            np.einsum("ij,ij->i", users[self._askers], targets[:, :-1]),
        )
        logits = np.float32(sharpness) * matches + rivals[:, -1]
        logits[self._seen] = -1e4
        beaten = logits[self._askers] > (sharpness * wanted + targets[:, -1] + 1e-4)[:, None]
        merit = np.average(DEPTH / (DEPTH + beaten @ self._stands_for), weights=self._shares)

        def likelihood(matches: Array, wanted: Array) -> float:
            logits = np.clip(np.float32(sharpness) * matches + rivals[:, -1], -60, 60)
            logits[self._seen] = -60
            partitions = np.log(np.exp(logits) @ self._stands_for)
            return float(np.average(sharpness * wanted - partitions[self._askers], weights=self._shares))

        mean = users.mean(axis=0)
        impersonal = likelihood(np.broadcast_to(rivals[:, :-1] @ mean, matches.shape), targets[:, :-1] @ mean)
        return Reading(float(merit), likelihood(matches, wanted) - impersonal)
