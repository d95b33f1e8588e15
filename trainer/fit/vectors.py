"""A few users' and items' vectors, straight from the parameters as they stand."""

import numpy as np
from scipy.sparse import csr_array

from foldin.arrays import Array, inverse_lengths
from foldin.arrays.ragged import Ragged
from foldin.data.corpus import Corpus
from foldin.model import Recipe
from foldin.model.sums import centred, weighted
from foldin.trainer.fit.parameters import Parameters, dense_keys


class Sums:
    """Records made ready to be summed any number of times."""

    def __init__(self, corpus: Corpus, records: Ragged, rows: Array, keys: Array, idf: Array) -> None:
        described, _ = weighted(records, rows, idf)
        features, places = np.unique(described.features, return_inverse=True)
        self._matrix = csr_array((described.weights, places, described.bounds), (len(rows), len(features)))
        self._own_keys, self._feature_keys = keys[rows], corpus.features.keys[features]

    def of(self, parameters: Parameters) -> Array:
        """Each record's embedding and then its bias."""
        sums: Array = parameters.values(self._own_keys) + self._matrix @ parameters.values(self._feature_keys)
        return sums


class ItemSums(Sums):
    def __init__(self, corpus: Corpus, recipe: Recipe, idf: Array, rows: Array) -> None:
        super().__init__(corpus, corpus.item_features, rows, corpus.items.keys, idf)
        centre = recipe.weighting.centre
        usable = 0 < len(centre) == corpus.item_dense.shape[1]
        self._dense = (centred(corpus.item_dense[rows], centre), dense_keys(recipe)) if usable else None

    def of(self, parameters: Parameters) -> Array:
        sums = super().of(parameters)
        if self._dense is not None:
            sums += self._dense[0] @ parameters.values(self._dense[1])
        if parameters.unit:
            sums[:, :-1] *= inverse_lengths(sums[:, :-1])[:, None]
        return sums
