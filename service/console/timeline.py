"""Interactions counted over time, in a unit that suits their span."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from foldin.arrays import Array

Unit = Literal["minute", "hour", "day", "week", "month", "year"]
UNITS: dict[Unit, str] = {"minute": "m", "hour": "h", "day": "D", "week": "W", "month": "M", "year": "Y"}
MOST_PERIODS = 120
OUTLIER_SHARE = 0.005  # At most this share of the times is left out at either end.
MONDAY = np.timedelta64(4, "D")  # NumPy's weeks start on a Thursday, as 1970 did.


class Timeline(TypedDict):
    """How many interactions happened when."""

    unit: Unit
    starts: Annotated[list[str], Field(description="Where each period starts; ISO 8601, in UTC.")]
    counts: list[int]
    earlier: Annotated[int, Field(description="Outliers long before the first period.")]
    later: Annotated[int, Field(description="Outliers long after the last period.")]
    estimated: Annotated[bool, Field(description="Whether the counts come from a sample.")]


def _span(times: Array) -> tuple[Array, Array]:
    """The first and last time, outliers aside. One date in 1970 would squeeze the rest into one bar."""
    tail = int(len(times) * OUTLIER_SHARE)
    first, low, high, last = np.sort(times.view(np.int64))[[0, tail, -1 - tail, -1]].view(times.dtype)
    margin = (high - low) // 2
    near = times[(times >= low - margin) & (times <= high + margin)]
    return (near.min(), near.max()) if margin else (first, last)


def timeline(times: Array, step: int) -> Timeline:
    """Each of `times` stands for `step` interactions."""
    if not len(times):
        return {"unit": "day", "starts": [], "counts": [], "earlier": 0, "later": 0, "estimated": False}
    ends = np.array(_span(times))
    for unit, code in UNITS.items():
        shift = MONDAY if unit == "week" else np.timedelta64(0, "D")
        first, last = (ends - shift).astype(f"datetime64[{code}]")
        if int((last - first).astype(np.int64)) < MOST_PERIODS:
            break
    edges = np.arange(first, last + 2).astype(times.dtype) + shift
    counts = np.bincount(np.searchsorted(edges, times, "right"), minlength=len(edges) + 1) * step
    return {
        "unit": unit,
        "starts": np.datetime_as_string(edges[:-1], timezone="UTC").tolist(),
        "counts": counts[1:-1].tolist(),
        "earlier": int(counts[0]),
        "later": int(counts[-1]),
        "estimated": step > 1,
    }
