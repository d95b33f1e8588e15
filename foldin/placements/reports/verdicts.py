"""Comparing an experiment's variants with its control, and saying the result in words."""

import math
from collections.abc import Mapping

from foldin.placements.reports.statistics import ERROR_RATE, Interval, Moments, lift_interval
from foldin.schemas.placements import CONTROL
from foldin.schemas.reports import Lift, Metric, Verdict

# The first of these that shows a difference decides the winner.
METRICS: dict[Metric, str] = {
    "revenue_per_user": "revenue per user",
    "orders_per_user": "orders per user",
    "click_rate": "click rate",
}
Lifts = dict[str, dict[Metric, Lift]]


def _lift(interval: Interval) -> Lift:
    estimate, low, high = map(float, interval)
    return {
        "estimate": estimate if math.isfinite(estimate) else None,
        "low": low,
        "high": high if math.isfinite(high) else None,
    }


def lifts(moments: Mapping[str, Mapping[Metric, Moments]]) -> Lifts:
    """Each variant's lifts. They share one error rate (Bonferroni), so that all hold together."""
    error_rate = ERROR_RATE / (len(METRICS) * (len(moments) - 1))
    return {
        name: {
            metric: _lift(lift_interval(sums[metric], moments[CONTROL][metric], error_rate))
            for metric in reversed(METRICS)
        }
        for name, sums in moments.items()
        if name != CONTROL
    }


def _is_worse(lift: Lift) -> bool:
    return lift["high"] is not None and lift["high"] < 0


def _in_words(name: str, metric: Metric, lift: Lift) -> str:
    if lift["estimate"] is None or lift["high"] is None:
        return f'"{name}" changes {METRICS[metric]} by {lift["low"]:+.1%} or more.'
    interval = f"between {lift['low']:+.1%} and {lift['high']:+.1%}"
    return f'"{name}" changes {METRICS[metric]} by {lift["estimate"]:+.1%} ({interval}).'


def verdict(found: Lifts, split_is_off: bool) -> Verdict:
    """A variant wins by beating the control, and the control wins by beating every variant."""
    if split_is_off:
        text = "No winner can be named, because the users are not split as the shares say."
        return {"winner": None, "metric": None, "text": text}
    beaten: dict[str, Metric] = {}
    for metric in METRICS:
        open_lifts = {name: lifts[metric] for name, lifts in found.items() if name not in beaten}
        better = {name: lift["low"] for name, lift in open_lifts.items() if lift["low"] > 0}
        beaten |= {name: metric for name, lift in open_lifts.items() if _is_worse(lift)}
        losses = [_in_words(name, lost_on, found[name][lost_on]) for name, lost_on in beaten.items()]
        if better:
            winner = max(better, key=better.__getitem__)
            sentences = [f'"{winner}" wins.', _in_words(winner, metric, found[winner][metric])]
        elif len(beaten) == len(found):
            winner, sentences = (
                CONTROL,
                ["The control wins. Every variant does worse, so keep what you had.", *losses],
            )
        else:
            continue
        if metric != "revenue_per_user":
            sentences.append("Whether that earns more money is not shown yet.")
        return {"winner": winner, "metric": metric, "text": " ".join(sentences)}
    advice = "Keep it running." if beaten else "The differences so far could be chance, so keep it running."
    return {"winner": None, "metric": None, "text": " ".join(["There is no winner yet.", *losses, advice])}
