"""From learned rows and a corpus to a Scorer."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from foldin.arrays import Array, grow_to
from foldin.arrays.csr import Csr, bounds_of, counting_sort
from foldin.data.corpus import Corpus
from foldin.data.histories import Histories
from foldin.model import Blend, ModelConfig, Scorer, TermWeight
from foldin.model.encoders.items import sum_features, tf_idf
from foldin.model.table import CHUNK, PRIORS, blank_weights
from foldin.model.terms import Terms
from foldin.model.terms.base import TermSource
from foldin.trainer.fit.objectives import objective_of
from foldin.trainer.fit.parameters import SALTS, Parameters, dense_keys
from foldin.trainer.fit.weighting import idf_by_row

PRIOR_ITEMS = 200_000  # the most items that the popularity priors are fitted on
RIDGE = 2.0
MOST_GROWTH = 2.5
TYPICAL_SHARE = 0.75
POSTINGS = 128  # how many items are listed for each feature


def _popularity_priors(corpus: Corpus, idf: Array, counts: Array) -> Array:
    """By feature: the profile of a user who touched what everyone did, and regressions of popularity."""
    touched = np.flatnonzero(counts[:, 0])
    touched = touched[:: len(touched) // PRIOR_ITEMS + 1]
    described = tf_idf(corpus.item_features, touched, idf)
    if not len(described.indices):
        return np.zeros(PRIORS)
    matrix, counts = csr_array(described[::-1], (len(touched), len(idf))), counts[touched]
    lately = counts[:, 1:].mean(axis=1)
    profile = matrix.T @ lately
    slopes = [
        lsqr(matrix, logs - logs.mean(), RIDGE**0.5, iter_lim=10)[0]
        for logs in np.log1p([counts[:, 0], lately])
    ]
    return np.column_stack((profile / max(float(np.linalg.norm(profile)), 1e-12), *slopes))


def _well_described(corpus: Corpus, idf: Array) -> float:
    """Somewhat less than the TF-IDF length of a typical item, so that most items are not held back."""
    rows = np.arange(0, len(corpus.items), len(corpus.items) // PRIOR_ITEMS + 1)
    scales = sum_features(corpus.item_features, rows, idf, np.zeros((0, 0), np.float32))[1]
    return TYPICAL_SHARE / float(np.median(scales[scales > 0])) if scales.any() else 0.0


def _postings(corpus: Corpus, biases: Array) -> Csr:
    records, ranked = corpus.item_features, np.argsort(-biases, kind="stable").astype(np.int32)
    features = records.indices[records.positions(ranked)]
    bounds = bounds_of(np.bincount(features, minlength=len(corpus.features)))
    owners = np.repeat(ranked, (records.stops - records.starts)[ranked])
    return Csr(bounds, owners[counting_sort(features, bounds)]).take(
        np.arange(len(corpus.features)), POSTINGS
    )


def _current_blend(config: ModelConfig, histories: Histories) -> Blend:
    """Neighbours are counted afresh for each snapshot, so they earn more weight as the data grows."""
    growth = (
        min(int(histories.item_counts.sum()) / config.blended_on, MOST_GROWTH) if config.blended_on else 1
    )
    long, short, new = config.blend.terms["neighbours"]
    return replace(
        config.blend,
        terms=config.blend.terms | {"neighbours": TermWeight(long * growth, short * growth, new)},
    )


def assemble(corpus: Corpus, config: ModelConfig, parameters: Parameters, threads: int = 1) -> Scorer:
    weighting, histories, loss = config.weighting, corpus.histories, config.settings["loss"]
    order_weights = config.order and blank_weights(config.dim, priors=0)
    vectors = np.zeros((0, config.dim * (2 if config.order else 1)), np.float32)
    scorer = Scorer(
        True,
        loss,
        _current_blend(config, histories),
        weighting.unseen,
        blank_weights(config.dim),
        vectors,
        order_weights,
    )
    scorer.grow(corpus)
    scorer.weights.users = grow_to(
        scorer.weights.users, len(objective_of(loss).users_with_ids(corpus.users.keys))
    )
    for name, (weights, _) in scorer.encoders.items():
        weights.idf, weights.centre = idf_by_row(corpus, weighting), weighting.centre
        weights.projection = parameters.values(dense_keys(weighting.centre) ^ SALTS[name])
        for table, keys in (
            (weights.items, corpus.items.keys),
            (weights.features[:, : config.dim + 1], corpus.features.keys),
            (weights.users, corpus.users.keys),
        ):
            for start in range(0, len(table), CHUNK):
                table[start : start + CHUNK] = parameters.values(keys[start : start + CHUNK] ^ SALTS[name])

    weights = scorer.weights
    scorer.set_counts(histories, config.timed)
    weights.features[:, -PRIORS:] = _popularity_priors(corpus, weights.idf, scorer.counts)
    scorer.well_described = _well_described(corpus, weights.idf)
    scorer.terms = Terms.build(TermSource(corpus, config, threads))
    scorer.refresh(corpus, np.arange(len(corpus.items)))
    scorer.postings = _postings(corpus, scorer.biases)
    return scorer
