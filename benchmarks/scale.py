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
from benchmarks.processes import run_foldin, started
from benchmarks.report import Row
from benchmarks.routes import SCALED_PATHS, rule_costs, time_routes
from benchmarks.traffic import QUERIES, Traffic
from foldin import Client
from foldin.postgres import embedded

GB = 1e9
EVENTS_PER_ITEM = 10
MOST_EVENTS = 10_000_000
WRK_SECONDS = 2
FEATURES = "department,category,brand,colour,price"
MOST_PAIRED = 100_000  # items, for the exports of rankings
MANY_ITEMS = 1_000_000  # above this, exact rankings are too slow to ask for many
MOST_EXPORTED = 300_000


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


def serve(items: int, events: int, environment: Mapping[str, str], peers: str) -> dict[str, Row]:
    began = time.monotonic()
    with started("foldin", "serve", probe="/readyz", environment=environment) as url:
        row = {"restart s": time.monotonic() - began}
        shop = shop_traffic(url, items, events)
        loads = [(peers, [wrk.get("/nothing", {})]), *((url, shop.rankings(path)) for path in SCALED_PATHS)]
        rounds = [[wrk.run(*load, WRK_SECONDS).rate for load in loads] for _ in range(5)]
        nothing, *rates = map(median, zip(*rounds, strict=True))
        for path, rate in zip(SCALED_PATHS, rates, strict=True):
            row |= {f"{path} a second": rate, f"{path} of an empty route": rate / nothing}
            row[f"{path} recall@10"] = traffic.recall(shop, path, count=500 if items <= MANY_ITEMS else 100)
        row |= {"in the user's categories": in_their_categories(shop, items), "GB": service_gigabytes()}
        costs = rule_costs(shop, 1)
    with started("foldin", "serve", "--workers", "2", probe="/readyz", environment=environment) as url:
        shop = shop_traffic(url, items, events)
        for path in SCALED_PATHS:
            wrk.run(url, shop.rankings(path), 3 * WRK_SECONDS)
        row["GB with two workers"] = service_gigabytes()
    with started("foldin", "serve", probe="/readyz", environment=environment) as url:
        routes = time_routes(shop_traffic(url, items, events))
    return {"Serving": row, "Times a plain request": costs, "Requests one at a time, median ms": routes}


def commands(named: Mapping[str, tuple[object, ...]], environment: Mapping[str, str]) -> Row:
    row = {}
    for name, arguments in named.items():
        seconds, peak = run_foldin(*arguments, environment=environment)
        row |= {f"{name}, s": seconds, f"{name}, GB": peak / GB}
        print(row, file=sys.stderr, flush=True)
    return row


def measure(folder: Path, items: int, dim: int | None, peers: str, serving: bool) -> dict[str, Row]:
    events = min(EVENTS_PER_ITEM * items, MOST_EVENTS)
    environment = {**os.environ, "FOLDIN_DATA_DIR": str(folder), "FOLDIN_DIM": str(dim or "")}
    loading: dict[str, tuple[object, ...]] = {}
    if not any(folder.iterdir()):
        items_file, events_file = generated.write_shop(folder, items, events)
        loading = {
            "import items": ("import", "items", items_file, "--features", FEATURES),
            "import events": ("import", "interactions", events_file),
            "train": ("train", "--once"),
        }
    kinds = ("items", "interactions", *(("similar", "recommendations") if items <= MOST_PAIRED else ()))
    others: dict[str, tuple[object, ...]] = {
        f"export {kind}": ("export", kind, folder / f"all-{kind}.parquet") for kind in kinds
    }
    others["evaluate"] = ("evaluate",)
    with embedded(folder):
        tables = {"Loading and training": {"events": events, **commands(loading, environment)}}
        if items <= MOST_EXPORTED:
            tables["Other commands"] = commands(others, environment)
        return tables | serve(items, events, environment, peers) if serving else tables


def by_size(columns: Mapping[int, Row]) -> list[Row]:
    names = dict.fromkeys(name for column in columns.values() for name in column)
    return [
        {"items": name, **{f"{size:,}": row.get(name) for size, row in columns.items()}} for name in names
    ]


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--items", type=int, nargs="+", default=[2_000, 100_000, 300_000, 1_000_000])
    parser.add_argument("--dim", type=int, help="foldin chooses by default")
    parser.add_argument("--folder", type=Path, help="keeps each size's data folder, and uses it again")
    parser.add_argument("--load-only", action="store_true", help="stop before serving")
    given = parser.parse_args()
    tables: dict[str, dict[int, Row]] = {}
    with started("benchmarks.serving_peers", "--dim", "8", probe="/nothing") as peers:
        for items in given.items:
            with tempfile.TemporaryDirectory(prefix="foldin-scale-") as temporary:
                (folder := Path(given.folder or temporary, str(items))).mkdir(parents=True, exist_ok=True)
                for title, column in measure(folder, items, given.dim, peers, not given.load_only).items():
                    tables.setdefault(title, {})[items] = column
    report.publish(given.out, "scale", {title: by_size(columns) for title, columns in tables.items()})


if __name__ == "__main__":
    main()
