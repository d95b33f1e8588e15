"""Tests that stay valid however often an experiment is looked at. The user is the unit of analysis.

The intervals are asymptotic confidence sequences from a normal mixture (the mixture sequential probability
ratio test, mSPRT). They take arrays as well as numbers, so many experiments can be simulated at once.
"""

from collections.abc import Sequence
from math import lgamma, log
from typing import Any, NamedTuple

import numpy as np

ERROR_RATE = 0.05  # the chance that any interval of an experiment ever misses its true value
# The standard deviation of the mixture over the logarithm of the ratio. Every value is valid. This one is
# within a few percent of the narrowest interval for lifts from 5% to 50%.
MIXTURE_SPREAD = 0.25
SPLIT_ERROR_RATE = 0.001
SPLIT_PRIOR_USERS = 100


class Moments(NamedTuple):
    """Sums over one variant's users, for a metric that is sum(y) / sum(x).

    For the click rate, a user's x is their rankings and y their clicks. For a mean over users, x is 1.
    """

    users: Any = 0
    x: Any = 0
    y: Any = 0
    xx: Any = 0
    xy: Any = 0
    yy: Any = 0

    def squared_residuals(self, rate: Any) -> Any:
        """The sum of (y - rate * x) squared, from which the delta method gets a ratio's variance."""
        return np.maximum(self.yy - 2 * rate * self.xy + rate * rate * self.xx, 0)


class Interval(NamedTuple):
    """A ratio minus one. Where the control has nothing, `estimate` and `high` are not finite."""

    estimate: Any
    low: Any
    high: Any


@np.errstate(divide="ignore", invalid="ignore")
def lift_interval(variant: Moments, control: Moments, error_rate: float) -> Interval:
    """The variant's metric relative to the control's.

    Each side's total is treated as an overdispersed Poisson count, and the ratio gets Wilson's score
    interval. Unlike an interval around the logarithm, that works when one side has nothing.
    """
    sides = [Moments(*(np.asarray(total, np.float64) for total in side)) for side in (variant, control)]
    both = Moments(*map(np.add, *sides))
    # The floor matters when all users are alike, which a handful can be by chance.
    pooled = np.maximum(both.squared_residuals(both.y / both.x) / both.y, both.y / both.users**2)
    # A side that has not met its big spenders yet understates its own variance, so it gets the pooled one.
    dispersions = [np.fmax(side.squared_residuals(side.y / side.x) / side.y, pooled) for side in sides]
    counts = [side.y / dispersion for side, dispersion in zip(sides, dispersions, strict=True)]
    exposures = [side.x / dispersion for side, dispersion in zip(sides, dispersions, strict=True)]

    count, odds = counts[0] + counts[1], exposures[0] / exposures[1]
    variance = (1 + odds) ** 2 / (odds * count)  # of the ratio's logarithm, if the sides are alike
    information = MIXTURE_SPREAD**2 / variance
    z_squared = (1 + 1 / information) * (np.log1p(information) - 2 * log(error_rate))

    reach = np.sqrt(z_squared * (counts[0] * counts[1] / count + z_squared / 4))
    ours, theirs = counts[0] + z_squared / 2, counts[1] + z_squared / 2
    low = np.where(counts[0] > 0, (ours - reach) / (theirs + reach), 0)
    high = np.where(counts[1] > 0, (ours + reach) / (theirs - reach), np.inf)
    comparable = (sides[0].x > 0) & (sides[1].x > 0) & (both.y > 0)
    return Interval(
        counts[0] / counts[1] / odds - 1,
        np.where(comparable, low / odds, 0) - 1,
        np.where(comparable, high / odds, np.inf) - 1,
    )


def split_is_off(users: Sequence[int], shares: Sequence[float]) -> bool:
    """Whether the variants' users contradict their shares: a sample ratio mismatch.

    The Bayes factor of a Dirichlet-multinomial against the shares is a martingale if the split is right,
    so by Ville's inequality it ever reaches 1 / p with a chance of at most p.
    """
    log_factor = lgamma(SPLIT_PRIOR_USERS) - lgamma(SPLIT_PRIOR_USERS + sum(users))
    for count, share in zip(users, shares, strict=True):
        if prior := SPLIT_PRIOR_USERS * share:
            log_factor += lgamma(prior + count) - lgamma(prior) - count * log(share)
    return log_factor > -log(SPLIT_ERROR_RATE)
