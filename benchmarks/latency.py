"""The latency of rankings on the demo: at rest, while events arrive, and through a retrain and its swap.

One worker answers an even mix of /recommend and /similar, at a share of the most that it can.
The tail means little if much CPU is stolen, that is, withheld by the host of a virtual machine.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks import report, wrk
from benchmarks.report import Row
from benchmarks.serving import THIS_CHECKOUT, running_demo
from benchmarks.traffic import LONGEST_SECONDS, Traffic, event_stream
from foldin import Client

SETTLING_SECONDS = 5  # after a swap, while the new model learns what came during its training
LAST_STAGES = (
    "saving the model",
    "counting neighbours",
    "building indexes",
    "counting baskets",
    "publishing",
)


def mixed_rankings(shop: Traffic) -> list[str]:
    pairs = zip(shop.rankings("/recommend"), shop.rankings("/similar"), strict=True)
    return [request for pair in pairs for request in pair]


def top_rate(shop: Traffic, rounds: int = 3) -> float:
    rankings = mixed_rankings(shop)
    return median(wrk.run(shop.url, rankings, 1).rate for _ in range(rounds))


def latencies(shop: Traffic, rate: float, seconds: int, batch: int) -> Iterator[Row]:
    """A row for each phase. Events come `batch` to a request, from the second phase on."""
    rankings = mixed_rankings(shop)

    def phase(name: str, ended: Callable[[Any], bool], seconds_more: float) -> Row:
        with Client(shop.url) as client, wrk.loading(shop.url, rankings, LONGEST_SECONDS, rate=rate) as load:
            before = model = client.model()
            psutil.cpu_times_percent()  # The next call reports on the time since this one.
            while not ended(model):
                if model["error"]:
                    raise RuntimeError(model["error"])
                time.sleep(0.5)
                model = client.model()
            time.sleep(seconds_more)
            result, events = load.stop(), client.model()["interactions"] - before["interactions"]
        return {
            "while": name,
            "seconds": result.seconds,
            "rankings/s": result.rate,
            "events/s": events / (result.seconds + wrk.OPENING_SECONDS),
            "p50 ms": result.p50,
            "p99 ms": result.p99,
            "slowest ms": result.slowest,
            "CPU stolen, %": getattr(psutil.cpu_times_percent(), "steal", None),
        }

    yield phase("nothing else runs", lambda _: True, seconds)
    with Client(shop.url) as client, event_stream(shop, batch) as stream:
        time.sleep(2)  # The trainer loads its model for the first step.
        yield phase("events are learned", lambda _: True, seconds)
        old = client.retrain()["generation"]

        def is_swapped(model: Any) -> bool:
            return bool(model["generation"] != old)

        def is_trained(model: Any) -> bool:
            return (model["activity"] or {}).get("stage") in LAST_STAGES or is_swapped(model)

        yield phase("a retrain runs too", is_trained, 0)
        yield phase("it is indexed and swapped in", is_swapped, SETTLING_SECONDS)
        stream.stop()


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--seconds", type=int, default=10, help="of each phase before the retrain")
    parser.add_argument("--load", type=float, default=0.5, help="share of each version's top rate")
    parser.add_argument("--batch", type=int, default=1, help="events a request")
    parser.add_argument("--folder", type=Path, help="a trained demo's data folder, which is copied")
    parser.add_argument("--earlier", type=Path, help="a checkout of a version to compare with")
    given = parser.parse_args()
    checkouts = {"earlier": given.earlier.resolve()} if given.earlier else {}
    tables = {}
    for version, checkout in (checkouts | {"this": THIS_CHECKOUT}).items():
        with running_demo(given.folder, checkout) as (shop, _):
            top = top_rate(shop)
            title = f"Latency of {version} version, at {given.load:.0%} of {top:,.0f} rankings a second"
            tables[title] = list(latencies(shop, given.load * top, given.seconds, given.batch))
    report.publish(given.out, "latency", tables)


if __name__ == "__main__":
    main()
