"""Weigh the terms of the score, by softmax regression on hidden interactions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.corpus import Corpus
from foldin.index import top_n
from foldin.keytable import MISSING
from foldin.scoring import Blend, Scorer
from foldin.scoring.recipe import Gate
from foldin.scoring.sums import item_terms, rarity
from foldin.trainer.holdout import Holdout, Questions
from foldin.trainer.metrics import list_metrics

QUESTIONS = (1_000, 400, 400)  # of each of `Holdout.cases`
# A question's rivals: the best by embedding, among all and among the untouched; by sparse terms; and random.
BEST, UNTOUCHED, FAVOURED, RANDOM, WANTED = 60, 20, 40, 24, 12
HEAD = BEST + UNTOUCHED + FAVOURED
TAIL_WEIGHT = 0.1  # of the likelihood over the whole catalogue, beside that over the best rivals
DECAYS = (0.0, 0.02, 0.1, 0.5)
GATE_PRIOR, ITEM_PRIOR = 4.0, 8.0  # precisions: of the gates' logarithms, and of the item terms' weights
STEPS = 6
GATES, SHORT = (
    8,
    [1, 4, 6],
)  # among the values that are fitted: how many are gates, and which are short weights
STRETCHES = (0.5, 0.7, 1.0, 1.4, 2.0, 2.8)
STRETCH_COST, FEW_HITS = 0.03, 20  # these keep a stretch from following noise
NEVER = np.float32(-1e4)


class Contests(NamedTuple):
    """Questions by rivals."""

    terms: Array  # one such matrix for each of embedding, neighbours, content, rarity and the item terms
    shortness: Array
    offsets: Array  # the log of how many items a rival stands for
    wins: Array


def _rivals(
    scorer: Scorer,
    corpus: Corpus,
    questions: Questions,
    allowed: Array,
    random: np.random.Generator,
    threads: int,
) -> Array:
    """Each question's distinct rivals, padded with MISSING: the head, random ones, and then wanted ones."""
    queries = questions.queries(scorer, corpus)
    vectors = np.array([query.vector for query in queries])
    seen = questions.seen(corpus)
    untouched = allowed & (corpus.histories.item_counts == 0)
    tops = [
        top_n(
            vectors,
            scorer.vectors,
            n,
            biases=scorer.biases,
            allowed=mask,
            excluded=(seen.bounds, seen.items),
            threads=threads,
        )[0]
        for n, mask in ((BEST, allowed), (UNTOUCHED, untouched))
    ]
    rivals = np.full((len(queries), HEAD + RANDOM + WANTED), MISSING, np.int32)
    rivals[:, : BEST + UNTOUCHED] = np.hstack(tops)
    rivals[:, HEAD:-WANTED] = random.choice(np.flatnonzero(allowed), (len(queries), RANDOM))
    for at, query in enumerate(queries):
        favoured, wanted = (
            query.favoured(FAVOURED, allowed, seen[at]),
            random.permutation(questions.wanted[at])[:WANTED],
        )
        rivals[at, HEAD - len(favoured) : HEAD], rivals[at, -len(wanted) :] = favoured, wanted
    rivals[seen.hold(rivals)] = MISSING
    order = np.argsort(rivals, axis=1, kind="stable")
    repeats = np.diff(np.take_along_axis(rivals, order, 1), axis=1) == 0
    rivals[np.nonzero(repeats)[0], order[:, 1:][repeats]] = MISSING
    return rivals


def _contests(
    scorer: Scorer, corpus: Corpus, questions: Questions, rivals: Array, allowed: Array
) -> Contests:
    """Each question twice: over the head alone, where a top ten is decided, and over everything."""
    rows = np.maximum(rivals, 0)
    distinct, places = np.unique(rows, return_inverse=True)
    sums, counts = scorer.sums(corpus, distinct)[0], scorer.live_counts(corpus, distinct)
    by_item = np.column_stack((rarity(counts), item_terms(sums, counts)))
    terms, shortness = (
        np.empty((*rows.shape, 3 + by_item.shape[1]), np.float32),
        np.empty((len(rows), 1), np.float32),
    )
    terms[..., 3:] = by_item[places.reshape(rows.shape)]
    for at, user in enumerate(questions.users.tolist()):
        query = scorer.query(corpus, user, questions.sessions[at])
        terms[at, :, :3], shortness[at] = query.plain_terms(rows[at])

    won, lengths = questions.wanted.hold(rivals), np.diff(questions.wanted.bounds)[:, None]
    # NDCG gives every question the same weight, however much is wanted.
    wins = (won / np.sqrt(np.minimum(lengths, 10))).astype(np.float32)
    head, tail = np.where(rivals == MISSING, NEVER, 0), np.where(rivals == MISSING, NEVER, 0)
    head[:, HEAD:] = NEVER
    tail[:, HEAD:-WANTED] += (
        np.log(max(1, (np.count_nonzero(allowed) - HEAD) / RANDOM)) * ~won[:, HEAD:-WANTED]
    )
    tail_wins = TAIL_WEIGHT * wins
    tail_wins[:, HEAD:] *= np.maximum(1, lengths / WANTED)
    wins[:, HEAD:] = 0
    decided = wins.any(axis=1)
    both = (terms, shortness, head, wins), (terms, shortness, tail, tail_wins)
    terms, *rest = (np.concatenate((first[decided], second)) for first, second in zip(*both, strict=True))
    return Contests(np.ascontiguousarray(np.moveaxis(terms, 2, 0)), *rest)


def _values(blend: Blend) -> Array:
    return np.append(np.log([*blend.embedding, *blend.neighbours[:2], *blend.content]), blend.item)


def _blend(values: Array, like: Blend) -> Blend:
    gates = np.exp(values[:GATES]).tolist()
    return replace(
        like,
        embedding=Gate(*gates[:3]),
        neighbours=Gate(*gates[3:5]),
        content=Gate(*gates[5:]),
        item=values[GATES:].tolist(),
    )


def _logits(contests: Contests, values: Array) -> tuple[Array, Array]:
    """The scores, and their derivatives by each value."""
    blend, terms, short = _blend(values, Blend()), contests.terms, contests.shortness
    slopes = []
    for term, gate in enumerate((blend.embedding, blend.neighbours, blend.content)):
        gated = terms[term] * (1 + (gate.rare - 1) * terms[3])
        long_weight, short_weight = (1 - short) * gate.long, short * gate.short
        slopes += [
            gated * long_weight,
            gated * short_weight,
            terms[term] * terms[3] * (gate.rare * (long_weight + short_weight)),
        ]
    logits = sum(slopes[0::3] + slopes[1::3]) + np.tensordot(np.float32(blend.item), terms[4:], 1)
    del slopes[5]  # an item that nobody has touched is nobody's neighbour
    return logits + contests.offsets, np.concatenate((slopes, terms[4:]))


def _regress(contests: Contests, start: Array, prior: Array, steps: int) -> tuple[Array, float]:
    """Gauss-Newton steps towards the likeliest values, and the loss at the last."""
    precisions = np.where(np.arange(len(prior)) < GATES, GATE_PRIOR, ITEM_PRIOR)
    totals = contests.wins.sum(axis=1, keepdims=True)
    best, least, step = start, np.inf, np.zeros_like(start)
    for remaining in range(steps, -1, -1):
        values = best - step
        logits, slopes = _logits(contests, values)
        logits -= logits.max(axis=1, keepdims=True)
        chances = np.exp(np.maximum(logits, -30))
        partitions = chances.sum(axis=1, keepdims=True)
        loss = (
            np.vdot(totals, np.log(partitions))
            - np.vdot(contests.wins, logits)
            + precisions @ (values - prior) ** 2 / 2
        )
        if not loss < least:
            step /= 3
            continue
        best, gain, least = values, least - loss, loss
        if gain < 0.3 or not remaining:
            break
        chances /= partitions
        slopes -= np.einsum("fqr,qr->fq", slopes, chances)[..., None]
        flat = slopes.reshape(len(values), -1)
        gradient = precisions * (values - prior) - flat @ contests.wins.ravel()
        flat *= np.sqrt(chances * totals).ravel()
        step = np.linalg.solve(flat @ flat.T + np.diag(precisions), gradient)
        step /= max(1, np.abs(step[:GATES]).max())
    return best, float(least)


def _stretched(values: Array, factor: float) -> Array:
    stretched = values.copy()
    stretched[SHORT] += np.log(factor)
    return stretched


def _best_stretch(values: Array, kinds: list[tuple[Contests, Questions]]) -> float:
    """Likelihood is wary of a few clicks, where a top ten may do better to trust them; NDCG decides."""
    merits = -STRETCH_COST * np.log(STRETCHES) ** 2
    for contests, questions in kinds:
        last = np.s_[-len(questions) :, :HEAD]
        head = Contests(
            contests.terms[:, *last], contests.shortness[last], contests.offsets[last], contests.wins[last]
        )
        logits, slopes = _logits(head, values)
        short, wanted = slopes[SHORT].sum(axis=0), np.diff(questions.wanted.bounds)
        tops = (np.argsort(-logits - (factor - 1) * short, axis=1)[:, :10] for factor in STRETCHES)
        gains = np.array(
            [list_metrics(np.take_along_axis(head.wins > 0, top, 1), wanted)[:, 0].sum() for top in tops]
        )
        merits += gains / (gains.mean() + FEW_HITS)
    return STRETCHES[int(merits.argmax())]


def fit_blend(
    scorer: Scorer, holdout: Holdout, timed: bool, random: np.random.Generator, threads: int
) -> Blend:
    """`scorer` was trained without the hidden interactions. Its own blend is the prior."""
    corpus, given, kinds = holdout.corpus, scorer.blend, []
    for most, (asked, allowed) in zip(QUESTIONS, holdout.cases().values(), strict=True):
        if len(questions := asked.sample(most, random)):
            kinds.append((questions, _rivals(scorer, corpus, questions, allowed, random, threads), allowed))
    if not kinds:
        return given
    prior = best = _values(given)
    least, chosen = np.inf, given
    for decay in DECAYS if timed else DECAYS[:1]:
        scorer.blend = replace(given, decay=decay)
        scorer.grow(corpus)
        parts = [_contests(scorer, corpus, *kind) for kind in kinds]
        contests = Contests(*(np.concatenate(column, axis=-2) for column in zip(*parts, strict=True)))
        values, loss = _regress(contests, best, prior, 2 if decay else STEPS)
        if not loss < least - 1:
            break
        best, least, chosen, winners = values, loss, scorer.blend, parts
    scorer.blend = given
    scorer.grow(corpus)
    if least == np.inf:
        return given
    stretch = _best_stretch(best, [(part, kind[0]) for part, kind in zip(winners, kinds, strict=True)])
    return _blend(_stretched(best, stretch), chosen)
