"""Simulated experiments, each looked at daily through the report's own statistics.

Users differ widely in how often they click, and many come back, so their rankings are far from independent.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks import report
from benchmarks.report import Row
from foldin.placements.reports.statistics import Moments, split_is_off
from foldin.placements.reports.verdicts import lifts, verdict
from foldin.schemas.reports import Metric

DAYS = 30
SLOTS = 5
Look = dict[str, dict[Metric, Moments]]


@dataclass
class Scenario:
    experiments: int
    users_a_day: int
    share: float = 0.5  # of the variant
    lift: float = 0  # in its chance of a click, and so in all that follows
    click_rate: float = 0.05  # clicks for each ranking
    orders_per_click: float = 0.1
    revenue_spread: float = 1  # the standard deviation of the logarithm of an order's value


def _terms(rankings: np.ndarray, clicks: np.ndarray, orders: np.ndarray, revenue: np.ndarray) -> np.ndarray:
    """Each user's part of the moments, by metric and then by the fields of `Moments`."""
    seen = (rankings > 0).astype(float)
    pairs = ((rankings, clicks), (seen, orders), (seen, revenue))
    return np.array([[seen, x, y, x * x, x * y, y * y] for x, y in pairs])


def daily_sums(scenario: Scenario, seed: int = 0) -> Iterator[np.ndarray]:
    """Each day's moments, by experiment, side (control, variant), metric and field."""
    rng, new = np.random.default_rng(seed), scenario.users_a_day
    shape = scenario.experiments, DAYS * new
    in_variant = rng.random(shape) < scenario.share
    appetite = rng.gamma(0.5, 2, shape) * scenario.click_rate / SLOTS * (1 + scenario.lift * in_variant)
    totals, sums = np.zeros((4, *shape)), np.zeros((scenario.experiments, 2, 3, 6))
    for day in range(DAYS):
        # Half as many come back as are new, and the earliest users have had the most days to do so.
        returning = rng.choice(day * new, new // 2, replace=False) if day else np.zeros(0, int)
        active = np.concatenate((returning, np.arange(day * new, (day + 1) * new)))
        rankings = rng.geometric(0.5, (scenario.experiments, len(active)))
        clicks = rng.binomial(SLOTS * rankings, np.minimum(appetite[:, active], 1))
        orders = rng.binomial(clicks, scenario.orders_per_click)
        revenue = orders * rng.lognormal(3, scenario.revenue_spread, orders.shape)
        before = totals[:, :, active]
        totals[:, :, active] = after = before + np.array([rankings, clicks, orders, revenue])
        sides = np.array([~in_variant[:, active], in_variant[:, active]], float)
        sums = sums + np.einsum("mfeu,seu->esmf", _terms(*after) - _terms(*before), sides)
        yield sums


def _look(sums: np.ndarray) -> Look:
    metrics: tuple[Metric, ...] = ("click_rate", "orders_per_user", "revenue_per_user")
    return {
        name: {metric: Moments(*fields) for metric, fields in zip(metrics, side, strict=True)}
        for name, side in zip(("control", "variant"), sums.tolist(), strict=True)
    }


def _naive_z(look: Look) -> float:
    """The test that treats rankings as independent and is meant for one look."""
    one, other = (look[name]["click_rate"] for name in look)
    rate = (one.y + other.y) / (one.x + other.x)
    spread = (rate * (1 - rate) * (1 / one.x + 1 / other.x)) ** 0.5
    return abs(one.y / one.x - other.y / other.x) / spread if spread else 0


def simulate(scenario: Scenario) -> Row:
    """The share of the experiments in which each thing ever happens, and the users at the first winner."""
    count = scenario.experiments
    users_at_winner, winners = np.full(count, np.inf), np.full(count, "", object)
    missed, split_off, naive = np.zeros((3, count), bool)
    for sums in daily_sums(scenario):
        for k, look in enumerate(map(_look, sums)):
            users, found = [round(side["click_rate"].users) for side in look.values()], lifts(look)
            off = split_is_off(users, [1 - scenario.share, scenario.share])
            if not winners[k] and (winner := verdict(found, off)["winner"]):
                winners[k], users_at_winner[k] = winner, sum(users)
            for lift in found["variant"].values():
                missed[k] |= lift["low"] > scenario.lift or (lift["high"] or np.inf) < scenario.lift
            split_off[k] |= off
            naive[k] |= _naive_z(look) > 1.96
    half, most = np.sort(users_at_winner)[[count // 2, count * 9 // 10]]
    return {
        "experiments": count,
        "users": DAYS * scenario.users_a_day,
        "the variant wins": float(np.mean(winners == "variant")),
        "the control wins": float(np.mean(winners == "control")),
        "an interval misses": float(missed.mean()),
        "split warning": float(split_off.mean()),
        "a daily z-test finds a difference": float(naive.mean()),
        "users when half had a winner": int(half) if np.isfinite(half) else None,
        "users when 90% had": int(most) if np.isfinite(most) else None,
    }


SCENARIOS = {
    "A/A": Scenario(1_000, 300),
    "A/A, small shop": Scenario(1_000, 20),
    "A/A, 10% share, heavy-tailed orders": Scenario(1_000, 300, 0.1, click_rate=0.3, revenue_spread=2),
    "+10%, click rate 5%": Scenario(100, 6_000, lift=0.1),
    "+10%, click rate 30%": Scenario(100, 2_500, lift=0.1, click_rate=0.3),
}


def main() -> None:
    given = report.options(__doc__, data=False).parse_args()
    rows = [{"scenario": name, **simulate(scenario)} for name, scenario in SCENARIOS.items()]
    report.publish(given.out, "placement-peeking", {f"Experiments that are looked at {DAYS} times": rows})


if __name__ == "__main__":
    main()
