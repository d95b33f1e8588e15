import numpy as np
import pytest

from benchmarks.placements.peeking import Scenario, simulate
from foldin.arrays.keys import USERS
from foldin.placements.reports.statistics import Moments, lift_interval, split_is_off
from foldin.placements.reports.verdicts import verdict
from foldin.placements.splits import Split


def moments(clicks, rankings=1):
    y = np.array(clicks, float)
    x = np.broadcast_to(rankings, y.shape).astype(float)
    return Moments(len(y), x.sum(), y.sum(), x @ x, x @ y, y @ y)


def test_daily_looks_at_equal_variants_rarely_show_a_winner_where_a_plain_test_often_would():
    found = simulate(Scenario(100, 100, click_rate=0.3))

    assert found["an interval misses"] <= 0.05
    assert found["split warning"] <= 0.01
    assert found["a daily z-test finds a difference"] > 0.3


def test_a_planted_lift_is_found_and_its_intervals_hold_it():
    found = simulate(Scenario(10, 2_500, lift=0.1, click_rate=0.3))

    assert found["the variant wins"] >= 0.8
    assert found["an interval misses"] <= 0.2


def test_one_users_many_clicks_are_weak_evidence():
    control = moments([1] * 20 + [0] * 980)

    spread = lift_interval(moments([1] * 200 + [0] * 800), control, 0.05)
    one_fan = lift_interval(moments([1] * 20 + [180] + [0] * 979), control, 0.05)

    assert spread.estimate == pytest.approx(9) == one_fan.estimate
    assert one_fan.low < 0 < spread.low


def test_a_side_with_nothing_can_lose_but_a_handful_of_users_decide_nothing():
    nothing, plenty = moments([0] * 500), moments([1, 0] * 250)

    assert lift_interval(nothing, plenty, 0.05).high < -0.5
    assert lift_interval(plenty, nothing, 0.05).low > 1
    assert lift_interval(moments([50] * 3, 50), moments([0] * 3, 50), 0.05).low < 0
    for one, other in ((nothing, nothing), (Moments(), plenty), (plenty, Moments())):
        assert lift_interval(one, other, 0.05)[1:] == (-1, np.inf)


def test_a_split_is_off_only_when_chance_cannot_explain_it():
    assert not any(split_is_off(users, [0.5, 0.5]) for users in ([0, 0], [7, 1], [5_080, 4_920]))
    assert not split_is_off([9_000, 1_000], [0.9, 0.1])
    assert split_is_off([5_300, 4_700], [0.5, 0.5])
    assert split_is_off([100, 0], [0.5, 0.5])


def lifts(**variants):
    """Each variant is given as the signs of its lifts in revenue, orders and click rate."""
    intervals = {"+": (0.2, 0.1, 0.3), "-": (-0.2, -0.3, -0.1), "?": (0, -0.1, 0.1)}
    metrics = ("revenue_per_user", "orders_per_user", "click_rate")
    return {
        name: {
            metric: dict(zip(("estimate", "low", "high"), intervals[sign], strict=True))
            for metric, sign in zip(metrics, signs, strict=True)
        }
        for name, signs in variants.items()
    }


@pytest.mark.parametrize(
    ("found", "winner", "metric"),
    [
        (lifts(a="???"), None, None),
        (lifts(a="??+"), "a", "click_rate"),
        (lifts(a="-?+"), "control", "revenue_per_user"),
        (lifts(a="??+", b="+?-"), "b", "revenue_per_user"),
        (lifts(a="-?+", b="???"), None, None),
        (lifts(a="?-?", b="??-"), "control", "click_rate"),
    ],
)
def test_money_outranks_clicks_and_the_control_has_to_beat_every_variant(found, winner, metric):
    said = verdict(found, split_is_off=False)

    assert (said["winner"], said["metric"]) == (winner, metric)
    assert ("no winner yet" in said["text"]) == (winner is None)
    assert verdict(found, split_is_off=True)["winner"] is None


def test_users_are_split_by_the_shares_and_anew_in_each_experiment():
    keys = USERS.keys(map(str, range(20_000))).tolist()
    variants = {"b": {"share": 0.1}, "a": {"share": 0.4}}

    first, again, second = (
        np.array([*map(Split("home", period, variants).variant_of, keys)]) for period in (1, 1, 2)
    )

    assert (first == again).all()
    for name, share in {"control": 0.5, "a": 0.4, "b": 0.1}.items():
        assert np.mean(first == name) == pytest.approx(share, abs=0.015)
        assert np.mean(second[first == "a"] == name) == pytest.approx(share, abs=0.02)
