"""Time and memory as the catalogue grows, through the commands and routes that users call."""

import os
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import mean, median

import numpy as np
import psutil

from benchmarks import generated, report, traffic, wrk
from benchmarks.report import Row
from benchmarks.serving import PATHS, started
from benchmarks.traffic import QUERIES, Traffic
from foldin import Client
from foldin.postgres import embedded

GB = 1e9
EVENTS_PER_ITEM = 10
MOST_EVENTS = 10_000_000
WRK_SECONDS = 3


def command(*arguments: str, environment: Mapping[str, str]) -> tuple[float, float]:
    """Run foldin to its end. Returns the seconds taken and the peak resident gigabytes."""
    began, peak = time.monotonic(), 0
    with psutil.Popen(
        [sys.executable, "-m", "foldin", *arguments], stdout=sys.stderr, env=environment
    ) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
        if process.returncode:
            raise SystemExit(f"foldin {arguments[0]} failed")
    return time.monotonic() - began, peak / GB


def service_gigabytes() -> float:
    """The PSS of this process's `foldin serve` and its workers, which counts a shared page once."""
    (server,) = (child for child in psutil.Process().children() if "serve" in child.cmdline())
    return float(sum(each.memory_full_info().pss for each in (server, *server.children(recursive=True))) / GB)


def shop_traffic(url: str, items: int, events: int) -> Traffic:
    rng = np.random.default_rng(0)
    users, rows = (
        rng.integers(0, events // generated.EVENTS_PER_USER, QUERIES),
        rng.integers(0, items, QUERIES),
    )
    return Traffic(url, [f"u{user}" for user in users], [f"i{row}" for row in rows])


def in_their_categories(shop: Traffic, items: int) -> float:
    """The share of recommendations in a category that the user has touched: a check that it learned."""
    categories, shares = generated.categories_of(items), []
    with Client(shop.url) as client:
        for user in shop.user_ids[:100]:
            touched = {int(event["item_id"][1:]) % categories for event in client.history(user)}
            ranked = client.recommend(user_id=user)["items"]
            shares += [int(item["id"][1:]) % categories in touched for item in ranked]
    return mean(shares)


def serve(items: int, events: int, environment: Mapping[str, str], peers: str) -> Row:
    began = time.monotonic()
    with started("foldin", "serve", probe="/readyz", environment=environment) as url:
        row = {"items": items, "restart s": time.monotonic() - began}
        shop = shop_traffic(url, items, events)
        loads = [(peers, [wrk.get("/nothing", {})]), *((url, shop.rankings(path)) for path in PATHS)]
        rounds = [[wrk.run(*load, WRK_SECONDS).rate for load in loads] for _ in range(3)]
        nothing, *rates = map(median, zip(*rounds, strict=True))
        for path, rate in zip(PATHS, rates, strict=True):
            row |= {f"{path} a second": rate, f"{path} of an empty route": rate / nothing}
            row[f"{path} recall@10"] = traffic.recall(shop, path, count=100)
        row |= {"in the user's categories": in_their_categories(shop, items), "GB": service_gigabytes()}
    with started("foldin", "serve", "--workers", "2", probe="/readyz", environment=environment) as url:
        time.sleep(row["restart s"])  # the probe reached one of the two
        shop = shop_traffic(url, items, events)
        for path in PATHS:
            wrk.run(url, shop.rankings(path), 3 * WRK_SECONDS)
        traffic.recall(shop, PATHS[0], count=10)  # as above: exact scans touch every vector
        return row | {"GB with two workers": service_gigabytes()}


def measure(folder: Path, items: int, dim: int | None, peers: str) -> tuple[Row, Row]:
    events = min(EVENTS_PER_ITEM * items, MOST_EVENTS)
    items_file, events_file = generated.write_shop(folder, items, events)
    environment = {**os.environ, "FOLDIN_DATA_DIR": str(folder), "FOLDIN_DIM": str(dim or "")}
    built: dict[str, float] = {"items": items, "events": events}
    with embedded(folder):
        for name, arguments in {
            "import items": (
                "import",
                "items",
                str(items_file),
                "--features",
                "department,category,brand,colour,price",
            ),
            "import events": ("import", "interactions", str(events_file)),
            "train": ("train", "--once"),
        }.items():
            built[f"{name} s"], built[f"{name} GB"] = command(*arguments, environment=environment)
            print(built, file=sys.stderr, flush=True)
        return built, serve(items, events, environment, peers)


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--items", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    parser.add_argument("--dim", type=int, help="foldin chooses by default")
    given = parser.parse_args()
    results = []
    with started("benchmarks.serving_peers", "--dim", "8", probe="/nothing") as peers:
        for items in given.items:
            with tempfile.TemporaryDirectory(prefix="foldin-scale-") as folder:
                results.append(measure(Path(folder), items, given.dim, peers))
    built, served = zip(*results, strict=True)
    report.publish(given.out, "scale", {"Loading and training": built, "Serving, one worker": served})


if __name__ == "__main__":
    main()
