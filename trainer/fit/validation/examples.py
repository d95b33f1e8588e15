"""Training examples for the blend: held-out items and their negatives, with a column for each term."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keytable import MISSING
from foldin.arrays.rowset import RowSet
from foldin.data.corpus import Corpus
from foldin.index import top_n
from foldin.model import Scorer, TermWeight
from foldin.model.table import bias_parts, newness
from foldin.trainer.fit.validation.holdout import EvalQueries

# How many candidates a query gets from each source. The head is the best by embedding, the best among items
# that nobody has touched, and the best by the sparse terms. Random items and relevant ones follow it.
BEST, UNTOUCHED, SPARSE, RANDOM, RELEVANT = 60, 20, 40, 24, 12
HEAD = BEST + UNTOUCHED + SPARSE
TAIL_WEIGHT = 0.1  # of the likelihood over the whole catalogue, beside that over the head
MOST_RELEVANT = 128  # a query with more relevant items, such as a crawler's, weighs no more in all
NEVER = np.float32(-1e4)


class RankingExamples(NamedTuple):
    """Matrices of queries by candidates."""

    terms: Array  # one matrix for each term of the blend, without its weight
    bias_parts: Array  # one for each part of the bias
    newness: Array
    concentration: Array  # has one column
    offsets: Array  # the log of how many items a candidate stands for
    labels: Array


class CandidateSampler:
    """Draws each query's distinct candidates once, so that any number of scorers can be measured on them."""

    def __init__(
        self,
        scorer: Scorer,
        corpus: Corpus,
        queries: EvalQueries,
        allowed: Array,
        random: np.random.Generator,
        threads: int,
    ) -> None:
        self._subjects, seen = queries.subjects(scorer, corpus), queries.seen(corpus)
        rows = np.full((len(queries), HEAD + RANDOM + RELEVANT), MISSING, np.int32)
        rows[:, HEAD:-RELEVANT] = random.choice(np.flatnonzero(allowed), (len(queries), RANDOM))
        vectors = np.empty((len(queries), scorer.vectors.shape[1]), np.float32)
        band = RowSet.of_mask(allowed)
        for at, subject in enumerate(self._subjects):
            query = scorer.query(corpus, subject)
            vectors[at], sparse = (
                query.vector,
                query.with_sparse_candidates(NO_ROWS, SPARSE, band, seen.row(at)),
            )
            relevant = random.permutation(queries.relevant.row(at))[:RELEVANT]
            rows[at, HEAD - len(sparse) : HEAD], rows[at, -len(relevant) :] = sparse, relevant
        untouched = allowed & (corpus.histories.item_counts == 0)
        for first, count, mask in ((0, BEST, allowed), (BEST, UNTOUCHED, untouched)):
            rows[:, first : first + count], _ = top_n(
                vectors,
                scorer.vectors,
                count,
                biases=scorer.biases,
                allowed=mask,
                excluded=seen[:2],
                threads=threads,
            )
        rows[seen.contains(rows)] = MISSING
        order = np.argsort(rows, axis=1, kind="stable")
        repeats = np.diff(np.take_along_axis(rows, order, 1), axis=1) == 0
        rows[np.nonzero(repeats)[0], order[:, 1:][repeats]] = MISSING

        self._corpus, self._rows = corpus, np.maximum(rows, 0)
        self._absent, self._labels = np.where(rows == MISSING, NEVER, 0), queries.relevant.contains(rows)
        self._stands_for = max(1, (int(np.count_nonzero(allowed)) - HEAD) / RANDOM)
        self.relevant_counts = queries.relevant.lengths

    def measure(self, scorer: Scorer) -> RankingExamples:
        corpus, rows, blend = self._corpus, self._rows, scorer.blend
        distinct, places = np.unique(rows, return_inverse=True)
        places, counts = places.reshape(rows.shape), scorer.live_counts(corpus, distinct)
        parts, new = bias_parts(scorer.sums(corpus, distinct)[0], counts), newness(counts)[places]
        terms = np.empty((len(blend.terms), *rows.shape), np.float32)
        concentration = np.empty((len(rows), 1), np.float32)
        for column, (name, weight) in zip(terms, blend.terms.items(), strict=True):
            alone = {name: TermWeight(1.0, 1.0)}
            for at, subject in enumerate(self._subjects):
                query = scorer.query(corpus, subject, alone)
                column[at], concentration[at] = query.score(rows[at], bias_weight=0.0), query.concentration
            column /= weight.item_factors(new)
        biases = np.array([parts[name][places] for name in blend.bias])
        return RankingExamples(terms, biases, new, concentration, self._absent, self._labels)

    def weigh(self, examples: RankingExamples) -> list[RankingExamples]:
        """Each query twice: over the head alone, where a top ten is decided, and over everything."""
        absent, hits = examples.offsets, examples.labels
        # This lies between counting each relevant item once and counting each query once.
        counts = self.relevant_counts
        weights = np.minimum(1, MOST_RELEVANT / counts) / np.sqrt(np.minimum(counts, 10))
        labels = (hits * weights[:, None]).astype(np.float32)
        in_head, decided = np.arange(hits.shape[1]) < HEAD, hits[:, :HEAD].any(axis=1)
        head = examples._replace(offsets=np.where(in_head, absent, NEVER), labels=labels * in_head)
        offsets, tail_labels = absent.copy(), TAIL_WEIGHT * labels
        offsets[:, HEAD:-RELEVANT] += np.log(self._stands_for) * ~hits[:, HEAD:-RELEVANT]
        tail_labels[:, HEAD:] *= np.maximum(1, self.relevant_counts / RELEVANT)[:, None]
        return [
            RankingExamples(*(column[..., decided, :] for column in head)),
            examples._replace(offsets=offsets, labels=tail_labels),
        ]
