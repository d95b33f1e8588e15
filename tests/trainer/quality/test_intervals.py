import numpy as np
import pytest
from scipy.stats import binomtest

from foldin.trainer.quality.intervals import gain, interval


def test_for_hits_and_misses_the_interval_is_wilsons():
    expected = binomtest(3, 20).proportion_ci(method="wilson")

    assert interval(np.array([1.0] * 3 + [0.0] * 17)) == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize("count", [5, 50, 2_000])
def test_an_interval_holds_the_true_mean_nineteen_times_in_twenty(count):
    random = np.random.default_rng(count)
    samples = (random.random((1_000, count)) < 0.2) * random.random((1_000, count))

    lows, highs = np.array([interval(sample) for sample in samples]).T

    assert ((lows <= 0.1) & (highs >= 0.1)).mean() > 0.93
    assert np.median(highs - lows) < 1.3 / count**0.5


def test_a_gain_is_clear_only_with_enough_queries():
    model, rule = np.array([0.5, 0.0, 1.0, 0.3, 0.0]), np.array([0.4, 0.0, 0.5, 0.0, 0.1])

    assert gain(model, rule)["verdict"] == "unclear"
    assert gain(np.tile(model, 20), np.tile(rule, 20))["verdict"] == "better"
    assert gain(np.tile(rule, 20), np.tile(model, 20))["verdict"] == "worse"
