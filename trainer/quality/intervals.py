"""How far the mean of a metric over some queries may lie from its mean over all of them."""

import math

from foldin.arrays import Array

Z = 1.96  # for 95%


def interval(values: Array) -> tuple[float, float]:
    """A 95% interval for the mean of values that lie between 0 and 1.

    It is Wilson's interval for a share, at the sample size at which a share would vary as little as these
    values do. Unlike two standard errors, it stays wide when a few queries all happen to score the same.
    """
    mean, count = float(values.mean()), len(values)
    # The ones stand for a doubt that the values may be all or nothing, which more data outweighs.
    size = count * (count * mean * (1 - mean) + 1) / (count * float(values.var()) + 1)
    centre = (size * mean + Z**2 / 2) / (size + Z**2)
    radius = Z * math.sqrt(size * mean * (1 - mean) + Z**2 / 4) / (size + Z**2)
    return max(centre - radius, 0.0), min(centre + radius, 1.0)


def gain(values: Array, baseline: Array) -> dict[str, float | str]:
    """How much higher one ranker scores than another on the same queries, and whether that is clear."""
    differences = values - baseline
    low, high = (2 * bound - 1 for bound in interval((differences + 1) / 2))
    verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
    return {"estimate": float(differences.mean()), "low": low, "high": high, "verdict": verdict}
