"""Weigh the terms of the score, by softmax regression on hidden interactions."""

from dataclasses import replace

import numpy as np

from foldin.arrays import Array
from foldin.model import Blend, Scorer
from foldin.model.recipe import Gate
from foldin.trainer.fit.contests import HEAD, Contests, Field
from foldin.trainer.fit.holdout import Holdout
from foldin.trainer.fit.metrics import list_metrics

QUESTIONS = (1_000, 400, 400)  # of each of `Holdout.cases`
DECAYS = (0.0, 0.02, 0.1, 0.5)
STEPS = 6
GATES = 8  # the fitted values are the gates' logarithms, and then the item terms' weights
# Likelihood and a top ten disagree on how far to trust a history, so NDCG settles two directions.
# Each is the power of a factor that stretches each gate: for items with a past, and for sessions.
WARM, SHORT = np.array([1, 1, -1, 1, 1, 1, 1, -1]), np.array([0, 1, 0, 0, 1, 0, 1, 0])
GATE_PRIOR, ITEM_PRIOR = 4.0, 8.0  # precisions, which hold a small sample's blend near the default
STRETCHES = (0.5, 0.7, 1.0, 1.4, 2.0, 2.8)
STRETCH_COST, FEW_HITS = 0.03, 20  # these keep a stretch from following noise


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
    logits = sum(slopes[0::3] + slopes[1::3]) + np.tensordot(np.array(blend.item, np.float32), terms[4:], 1)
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


def _stretched(values: Array, direction: Array, cases: list[tuple[Field, Contests]]) -> Array:
    """The values, moved along a direction as far as is best for NDCG."""
    merits = -STRETCH_COST * np.log(STRETCHES) ** 2
    for field, contests in cases:
        head = Contests(*(column[..., :HEAD] for column in contests))
        logits, slopes = _logits(head, values)
        stretched = np.tensordot(direction.astype(np.float32), slopes[:GATES], 1)
        tops = (np.argsort(-logits - (factor - 1) * stretched, axis=1)[:, :10] for factor in STRETCHES)
        hits = (np.take_along_axis(head.wins, top, 1) for top in tops)
        gains = np.array([list_metrics(found, field.wanted)[:, 0].sum() for found in hits])
        merits += gains / (gains.mean() + FEW_HITS)
    return np.append(values[:GATES] + direction * np.log(STRETCHES[int(merits.argmax())]), values[GATES:])


def fit_blend(
    scorer: Scorer, holdout: Holdout, timed: bool, random: np.random.Generator, threads: int
) -> Blend:
    """`scorer` was trained without the hidden interactions. Its own blend is the prior."""
    fields = [
        Field(scorer, holdout.corpus, asked.sample(most, random), allowed, random, threads)
        for most, (asked, allowed) in zip(QUESTIONS, holdout.cases().values(), strict=True)
        if len(asked)
    ]
    if not fields:
        return scorer.blend
    prior = best = _values(scorer.blend)
    least, chosen, winners = np.inf, scorer.blend, None
    for decay in DECAYS if timed else DECAYS[:1]:
        trial = replace(scorer, blend=replace(scorer.blend, decay=decay))
        measured = [field.measured(trial) for field in fields]
        parts = [part for field, own in zip(fields, measured, strict=True) for part in field.weighed(own)]
        contests = Contests(*(np.concatenate(column, axis=-2) for column in zip(*parts, strict=True)))
        values, loss = _regress(contests, best, prior, 2 if decay else STEPS)
        if not loss < least - 1:
            break
        best, least, chosen, winners = values, loss, trial.blend, measured
    if winners:
        cases = list(zip(fields, winners, strict=True))
        best = _stretched(_stretched(best, WARM, cases[:1]), SHORT, cases)
    return _blend(best, chosen)
