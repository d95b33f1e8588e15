"""How much each feature weighs, from how rare it is."""

import numpy as np

from foldin.arrays import Array
from foldin.arrays.keytable import MISSING
from foldin.data.corpus import Corpus
from foldin.model import Weighting

IDF_POWER = 1.5
# A feature on one record or none may prove rare or common, so it weighs this share of the rarest.
UNSEEN_SHARE = 0.5


def _idf(doc_freq: Array | int, records: int) -> Array:
    idf: Array = (1 + np.log((1 + max(records, 2)) / (1 + np.asarray(doc_freq)))) ** IDF_POWER
    return idf.astype(np.float32)


def fit_weighting(corpus: Corpus) -> Weighting:
    counts, users = corpus.feature_counts, corpus.user_features
    described = [int(np.count_nonzero(side.stops > side.starts)) for side in (corpus.item_features, users)]
    idf = _idf(counts, described[0])
    of_users = users.indices[users.positions(np.arange(len(users)))]
    idf[of_users] = _idf(counts[of_users], described[1])
    shared = counts > 1
    unseen = max(1.0, UNSEEN_SHARE * float(_idf(2, max(described))))
    vectors = corpus.item_vectors
    used = np.zeros((len(vectors.values), 1), np.bool_)
    used[vectors.slots[vectors.slots != MISSING]] = True
    # The extra 1 is there because centring on the only vector would erase it.
    centre = (
        vectors.values.sum(axis=0, dtype=np.float64, where=used) / (used.sum() + 1)
        if used.any()
        else np.zeros(0)
    )
    return Weighting(corpus.features.keys[shared], idf[shared], unseen, centre.astype(np.float32))


def idf_by_row(corpus: Corpus, weighting: Weighting) -> Array:
    idf = np.full(len(corpus.features), weighting.unseen, np.float32)
    rows = corpus.features.find(weighting.keys)
    idf[rows[rows != MISSING]] = weighting.idf[rows != MISSING]
    return idf
