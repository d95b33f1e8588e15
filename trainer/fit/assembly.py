"""From learned rows and a corpus to a Scorer."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from foldin.arrays import Array, grown
from foldin.data.corpus import Corpus
from foldin.model import Recipe, Scorer
from foldin.model.lists import Lists
from foldin.model.scorer import CHUNK
from foldin.model.sums import OUTLOOKS, bounds_of, weighted
from foldin.trainer.fit.events import popularity, read_events, shares
from foldin.trainer.fit.neighbours import find_neighbours, grouped
from foldin.trainer.fit.parameters import Parameters, dense_keys
from foldin.trainer.fit.weighting import idf_by_row

OUTLOOK_ITEMS = 200_000  # the most that outlooks are fitted on
RIDGE = 2.0
CARRIERS = 128  # listed for each feature


def _outlooks(corpus: Corpus, idf: Array, counts: Array) -> Array:
    """By feature: the profile of a user who touched what everyone did, and regressions of popularity."""
    touched = np.flatnonzero(counts[:, 0])
    touched = touched[:: len(touched) // OUTLOOK_ITEMS + 1]
    described, _ = weighted(corpus.item_features, touched, idf)
    if not len(described.features):
        return np.zeros(OUTLOOKS)
    matrix = csr_array((described.weights, described.features, described.bounds), (len(touched), len(idf)))
    counts = counts[touched]
    lately = counts[:, 1:].mean(axis=1)
    profile = matrix.T @ lately
    slopes = [
        lsqr(matrix, logs - logs.mean(), RIDGE**0.5, iter_lim=10)[0]
        for logs in np.log1p([counts[:, 0], lately])
    ]
    return np.column_stack((profile / max(float(np.linalg.norm(profile)), 1e-12), *slopes))


def _carriers(corpus: Corpus, biases: Array) -> Lists:
    """For each feature, the items with the highest biases that have it."""
    records, ranked = corpus.item_features, np.argsort(-biases, kind="stable").astype(np.int32)
    features = records.indices[records.positions(ranked)]
    counts = np.bincount(features, minlength=len(corpus.features))
    bounds = bounds_of(counts)
    heads, _ = Lists(bounds).heads(np.arange(len(counts)), CARRIERS)
    owners = np.repeat(ranked, (records.stops - records.starts)[ranked])
    return Lists(bounds_of(np.minimum(counts, CARRIERS)), owners[grouped(features, bounds)[heads]])


def assemble(corpus: Corpus, recipe: Recipe, parameters: Parameters, threads: int = 1) -> Scorer:
    weighting, histories = recipe.weighting, corpus.histories
    scorer = Scorer.blank(
        recipe.dim, trained=True, unit=recipe.unit, blend=recipe.blend, unseen_idf=weighting.unseen
    )
    scorer.grow(corpus)
    scorer.idf = idf_by_row(corpus, weighting)
    scorer.projection, scorer.centre = parameters.values(dense_keys(recipe)), weighting.centre
    if not recipe.unit:
        scorer.user_own = grown(scorer.user_own, len(corpus.users))
    for table, keys in (
        (scorer.own, corpus.items.keys),
        (scorer.feature_rows[:, :-OUTLOOKS], corpus.features.keys),
        (scorer.user_own, corpus.users.keys),
    ):
        for start in range(0, len(table), CHUNK):
            table[start : start + CHUNK] = parameters.values(keys[start : start + CHUNK])

    events = read_events(histories, recipe.timed)
    scorer.counts[:], scorer.counted[:] = popularity(histories, events), histories.item_counts
    scorer.feature_rows[:, -OUTLOOKS:] = _outlooks(corpus, scorer.idf, scorer.counts)
    scorer.neighbours = find_neighbours(events, shares(histories, events), len(corpus.items), threads)
    del events
    scorer.refresh(corpus, np.arange(len(corpus.items)))
    scorer.carriers = _carriers(corpus, scorer.biases)
    return scorer
