"""Weigh the terms of the score, by softmax regression on held-out interactions.

The regression's coefficients are the logarithms of each `TermWeight`'s fields, and then the bias weights.
"""

from dataclasses import replace

import numpy as np

from foldin.arrays import Array
from foldin.model import Blend, Scorer, TermWeight
from foldin.model.terms import Terms
from foldin.trainer.fit.validation.examples import HEAD, CandidateSampler, RankingExamples
from foldin.trainer.fit.validation.holdout import Holdout
from foldin.trainer.fit.validation.metrics import list_metrics

QUERIES = (1_000, 400, 1_000)  # the most from each of `Holdout.cases`
NEXT_ITEM_QUERIES = 4_000
DECAYS = (0.0, 0.02, 0.1, 0.5)
STEPS = 6
TERM_PRIOR, BIAS_PRIOR = 4.0, 8.0  # precisions, which hold a small sample's blend near the default
# Likelihood and a top ten disagree on how far to trust a history. So after the regression, two multipliers
# are searched on NDCG: one for items that have a past, and one for sessions. These are the exponents.
KNOWN_ITEMS, SESSIONS = TermWeight(long=1, short=1, new=-1), TermWeight(long=0, short=1, new=0)
# An ordered blend's `short` is fitted to next items, so this takes the place of KNOWN_ITEMS and leaves it be.
RESTING = TermWeight(long=1, short=0, new=0)
MULTIPLIERS = (0.5, 0.7, 1.0, 1.4, 2.0, 2.8)
MULTIPLIER_COST, FEW_HITS = 0.03, 20  # these keep a multiplier from following noise
NOISE = 0.01  # multipliers whose relative NDCG is about this close to the best one's are averaged with it


class Regression:
    """Fits blends that have the same terms as `prior`."""

    def __init__(self, prior: Blend) -> None:
        self.prior, defaults = prior, Terms.default_weights(ordered=True)
        # Which fields of each term's weight are fitted.
        self._free = np.array([TermWeight(True, True, defaults[name].new != 1) for name in prior.terms])
        self._count = int(self._free.sum())

    def coefficients(self, blend: Blend) -> Array:
        return np.append(np.log(list(blend.terms.values()))[self._free], list(blend.bias.values()))

    def blend(self, coefficients: Array) -> Blend:
        weights = np.ones(self._free.shape)
        weights[self._free] = np.exp(coefficients[: self._count])
        terms = {
            name: TermWeight(*map(float, row)) for name, row in zip(self.prior.terms, weights, strict=True)
        }
        bias = dict(zip(self.prior.bias, coefficients[self._count :].tolist(), strict=True))
        return replace(self.prior, terms=terms, bias=bias)

    def _logits(self, examples: RankingExamples, coefficients: Array) -> tuple[Array, Array]:
        """The scores, and their derivatives by each coefficient."""
        logits = examples.offsets + np.tensordot(
            coefficients[self._count :].astype(np.float32), examples.bias_parts, 1
        )
        short, slopes = examples.concentration, []
        for values, weight, free in zip(
            examples.terms, self.blend(coefficients).terms.values(), self._free, strict=True
        ):
            scaled, parts = (
                values * weight.item_factors(examples.newness),
                ((1 - short) * weight.long, short * weight.short),
            )
            slopes += [scaled * part for part in parts]
            logits += slopes[-2] + slopes[-1]
            if free.all():
                slopes.append(values * examples.newness * (weight.new * sum(parts)))
        return logits, np.concatenate((slopes, examples.bias_parts))

    def fit(self, examples: RankingExamples, start: Array, steps: int) -> tuple[Array, float]:
        """Gauss-Newton steps towards the likeliest coefficients. Returns them and their loss."""
        prior, totals = self.coefficients(self.prior), examples.labels.sum(axis=1, keepdims=True)
        precisions = np.where(np.arange(len(prior)) < self._count, TERM_PRIOR, BIAS_PRIOR)
        best, least, step = start, np.inf, np.zeros_like(start)
        for remaining in range(steps, -1, -1):
            trial = best - step
            logits, slopes = self._logits(examples, trial)
            logits -= logits.max(axis=1, keepdims=True)
            chances = np.exp(np.maximum(logits, -30))
            partitions = chances.sum(axis=1, keepdims=True)
            loss = np.vdot(totals, np.log(partitions)) - np.vdot(examples.labels, logits)
            loss += precisions @ (trial - prior) ** 2 / 2
            if not loss < least:
                step /= 3
                continue
            best, gain, least = trial, least - loss, loss
            if gain < 0.3 or not remaining:
                break
            chances /= partitions
            slopes -= np.einsum("fqr,qr->fq", slopes, chances)[..., None]
            flat = slopes.reshape(len(trial), -1)
            gradient = precisions * (trial - prior) - flat @ examples.labels.ravel()
            flat *= np.sqrt(chances * totals).ravel()
            step = np.linalg.solve(flat @ flat.T + np.diag(precisions), gradient)
            step /= max(1, np.abs(step[: self._count]).max())
        return best, float(least)

    def multiply(
        self,
        coefficients: Array,
        exponents: TermWeight,
        cases: list[tuple[CandidateSampler, RankingExamples]],
    ) -> Array:
        """Multiply every term's weight by a factor that is good for NDCG, raised to these exponents."""
        direction = np.zeros(len(coefficients), np.float32)
        direction[: self._count] = np.broadcast_to(exponents, self._free.shape)[self._free]
        measured = np.zeros(
            len(coefficients), np.bool_
        )  # a weight that no example depends on keeps its default
        scores = -MULTIPLIER_COST * np.log(MULTIPLIERS) ** 2
        for sampler, examples in cases:
            head = RankingExamples(*(column[..., :HEAD] for column in examples))
            logits, slopes = self._logits(head, coefficients)
            measured |= slopes.any(axis=(1, 2))
            change = np.tensordot(direction, slopes, 1)
            tops = (np.argsort(-logits - (factor - 1) * change, axis=1)[:, :10] for factor in MULTIPLIERS)
            hits = (np.take_along_axis(head.labels, top, 1) for top in tops)
            gains = np.array([list_metrics(found, sampler.relevant_counts)[:, 0].sum() for found in hits])
            scores += gains / (gains.mean() + FEW_HITS)
        multiplied: Array = coefficients + measured * direction * np.average(
            np.log(MULTIPLIERS), weights=np.exp((scores - scores.max()) / NOISE)
        )
        return multiplied


def fit_blend(
    scorer: Scorer, holdout: Holdout, timed: bool, random: np.random.Generator, threads: int
) -> Blend:
    """`scorer` was trained without the held-out interactions. Its own blend is the prior."""
    cases = list(zip(QUERIES, holdout.cases().values(), strict=True))
    if scorer.blend.ordered:
        cases.append((NEXT_ITEM_QUERIES, (holdout.next_items, holdout.corpus.eligible != 0)))
    samplers = [
        CandidateSampler(scorer, holdout.corpus, asked.sample(most, random), allowed, random, threads)
        for most, (asked, allowed) in cases
        if len(asked)
    ]
    if not samplers:
        return scorer.blend
    regression = Regression(scorer.blend)
    best, least, chosen, winners = regression.coefficients(scorer.blend), np.inf, scorer.blend.decay, []
    for decay in DECAYS if timed else DECAYS[:1]:
        trial = replace(scorer, blend=replace(scorer.blend, decay=decay))
        measured = [(sampler, sampler.measure(trial)) for sampler in samplers]
        parts = [part for sampler, examples in measured for part in sampler.weigh(examples)]
        joined = RankingExamples(*(np.concatenate(column, axis=-2) for column in zip(*parts, strict=True)))
        coefficients, loss = regression.fit(joined, best, 2 if decay else STEPS)
        if not loss < least - 1:
            break
        best, least, chosen, winners = coefficients, loss, decay, measured
    best = regression.multiply(best, RESTING if scorer.blend.ordered else KNOWN_ITEMS, winners[:1])
    best = regression.multiply(best, SESSIONS, winners)
    return replace(regression.blend(best), decay=chosen)
