"""Hidden items beside their rivals, with each term of their scores apart: what the blend is fitted on."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.keytable import MISSING
from foldin.data.corpus import Corpus
from foldin.index import top_n
from foldin.model import Scorer
from foldin.model.sums import item_terms, rarity
from foldin.trainer.fit.holdout import Questions

# A question's rivals: the best by embedding, among all and among the untouched; by sparse terms; and random.
BEST, UNTOUCHED, FAVOURED, RANDOM, WANTED = 60, 20, 40, 24, 12
HEAD = BEST + UNTOUCHED + FAVOURED
TAIL_WEIGHT = 0.1  # of the likelihood over the whole catalogue, beside that over the head
NEVER = np.float32(-1e4)


class Contests(NamedTuple):
    """Questions by rivals."""

    terms: Array  # one such matrix for each of embedding, neighbours, content, rarity and the item terms
    shortness: Array
    offsets: Array  # the log of how many items a rival stands for
    wins: Array


class Field:
    """Each question's distinct rivals, padded with MISSING: the head, random ones, and then wanted ones."""

    def __init__(
        self,
        scorer: Scorer,
        corpus: Corpus,
        questions: Questions,
        allowed: Array,
        random: np.random.Generator,
        threads: int,
    ) -> None:
        queries, seen = questions.queries(scorer, corpus), questions.seen(corpus)
        vectors, excluded = np.array([query.vector for query in queries]), (seen.bounds, seen.items)
        rivals = np.full((len(queries), HEAD + RANDOM + WANTED), MISSING, np.int32)
        untouched = allowed & (corpus.histories.item_counts == 0)
        for first, count, mask in ((0, BEST, allowed), (BEST, UNTOUCHED, untouched)):
            rivals[:, first : first + count], _ = top_n(
                vectors,
                scorer.vectors,
                count,
                biases=scorer.biases,
                allowed=mask,
                excluded=excluded,
                threads=threads,
            )
        rivals[:, HEAD:-WANTED] = random.choice(np.flatnonzero(allowed), (len(queries), RANDOM))
        for at, query in enumerate(queries):
            favoured = query.favoured(FAVOURED, allowed, seen[at])
            wanted = random.permutation(questions.wanted[at])[:WANTED]
            rivals[at, HEAD - len(favoured) : HEAD], rivals[at, -len(wanted) :] = favoured, wanted
        rivals[seen.hold(rivals)] = MISSING
        order = np.argsort(rivals, axis=1, kind="stable")
        repeats = np.diff(np.take_along_axis(rivals, order, 1), axis=1) == 0
        rivals[np.nonzero(repeats)[0], order[:, 1:][repeats]] = MISSING

        self._corpus, self._questions, self._rows = corpus, questions, np.maximum(rivals, 0)
        self._absent, self._won = np.where(rivals == MISSING, NEVER, 0), questions.wanted.hold(rivals)
        self._stands_for = max(1, (int(np.count_nonzero(allowed)) - HEAD) / RANDOM)
        self.wanted = np.diff(questions.wanted.bounds)

    def measured(self, scorer: Scorer) -> Contests:
        """With a win for each wanted rival."""
        corpus, questions, rows = self._corpus, self._questions, self._rows
        distinct, places = np.unique(rows, return_inverse=True)
        sums, counts = scorer.sums(corpus, distinct)[0], scorer.live_counts(corpus, distinct)
        by_item = np.vstack((rarity(counts), item_terms(sums, counts).T))
        terms = np.empty((3 + len(by_item), *rows.shape), np.float32)
        terms[3:] = by_item[:, places.reshape(rows.shape)]
        shortness = np.empty((len(rows), 1), np.float32)
        for at, user in enumerate(questions.users.tolist()):
            query = scorer.query(corpus, user, questions.sessions[at])
            terms[:3, at], shortness[at] = query.plain_terms(rows[at])
        return Contests(terms, shortness, self._absent, self._won)

    def weighed(self, contests: Contests) -> list[Contests]:
        """Each question twice: over the head alone, where a top ten is decided, and over everything."""
        terms, shortness, absent, won = contests
        # Between each wanted item counting once and each question counting once.
        wins = (won / np.sqrt(np.minimum(self.wanted, 10))[:, None]).astype(np.float32)
        in_head = np.arange(won.shape[1]) < HEAD
        decided = won[:, :HEAD].any(axis=1)
        head = (shortness, np.where(in_head, absent, NEVER), wins * in_head)
        offsets, tail_wins = absent.copy(), TAIL_WEIGHT * wins
        offsets[:, HEAD:-WANTED] += np.log(self._stands_for) * ~won[:, HEAD:-WANTED]
        tail_wins[:, HEAD:] *= np.maximum(1, self.wanted / WANTED)[:, None]
        return [
            Contests(terms[:, decided], *(column[decided] for column in head)),
            Contests(terms, shortness, offsets, tail_wins),
        ]
