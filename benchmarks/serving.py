"""The HTTP service on the demo's data, with default settings and one worker, under wrk.

Rankings are measured beside a FastAPI route that does nothing and beside LightFM, in turns.
"""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks import report, traffic, wrk
from benchmarks.processes import started
from benchmarks.report import Row
from benchmarks.traffic import Traffic
from foldin import Client
from foldin.cli.demo_data import data_folder
from foldin.postgres import embedded
from foldin.store import connect

PATHS = ("/recommend", "/similar")
OTHER_PATHS = ("/together", "/again", "/popular", "/trending")
PEER_DIM = 64


def demo_traffic(url: str) -> Traffic:
    """Filters are drawn by product, as pages are: half name a department, and half a category."""
    products = pl.read_parquet(data_folder() / "products.parquet")
    purchases = pl.read_parquet(data_folder() / "transactions.parquet").filter(pl.col("quantity") > 0)
    filters = [{"department": name} for name in products["department"].drop_nulls()]
    filters += [{"category": name} for name in products["product_category"].drop_nulls()]
    user_ids = purchases["household_id"].unique().sort().cast(pl.String).to_list()
    return Traffic(url, user_ids, products["product_id"].cast(pl.String).to_list(), filters)


def rates(shop: Traffic, seconds: int, rounds: int = 3) -> list[Row]:
    """Each rate is the median of its rounds."""
    peer_command = "benchmarks.serving_peers", "--dim", str(PEER_DIM)
    one_core = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # the other core is wrk's
    with started(*peer_command, probe="/nothing", environment=one_core) as peers:
        cases = [(path, filtered) for filtered in (False, True) for path in PATHS]
        cases += [(path, False) for path in OTHER_PATHS]
        loads = [(peers, [wrk.get("/nothing", {})]), *((shop.url, shop.rankings(*case)) for case in cases)]
        measured = [[wrk.run(*load, seconds).rate for load in loads] for _ in range(rounds)]
        lightfm = {path: wrk.run(peers, shop.rankings(path), seconds).rate for path in PATHS}
    nothing, *ours = map(median, zip(*measured, strict=True))
    return [
        {
            "route": f"{path} with a filter" if filtered else path,
            "requests/s": rate,
            "of an empty route": rate / nothing,
            f"times LightFM ({PEER_DIM} dimensions)": None
            if filtered or path not in PATHS
            else rate / lightfm[path],
            "recall@10": traffic.recall(shop, path, filtered),
        }
        for (path, filtered), rate in zip(cases, ours, strict=True)
    ] + [
        {"route": "an empty FastAPI route", "requests/s": nothing},
        *({"route": f"LightFM {path}", "requests/s": rate} for path, rate in lightfm.items()),
    ]


def measure(folder: Path, seconds: int, load: float) -> dict[str, list[Row]]:
    with started("foldin", "demo", "--data-dir", str(folder), probe="/readyz") as url, Client(url) as client:
        while not (model := client.model())["generation"]:
            if model["error"]:
                raise SystemExit(f"the demo did not train: {model['error']}")
            time.sleep(0.5)
        client.wait_until_idle()
        shop = demo_traffic(url)
        throughput = rates(shop, seconds)
        if not load:
            return {"Rankings, one worker": throughput}
        rate = load * mean_rate(throughput[:2])
        latencies = [traffic.quiet_latency(shop, rate, 5 * seconds)]
        for batch in (100, 1):
            latencies += traffic.latencies(shop, rate, 5 * seconds, batch)
        freshness = traffic.freshness(shop, 5 * seconds)
        with embedded(folder) as database_url:
            engine = connect(database_url)
            sizes = ((1, 64), (1_000, 4), (10_000, 2))
            ingested = [traffic.ingestion(shop, engine, *size, 4 * seconds) for size in sizes]
            engine.dispose()
    return {
        "Rankings, one worker": throughput,
        f"Latency at {load:.0%} of that load": latencies,
        "Learning from a stream": [freshness],
        "Ingestion, with the trainer running": ingested,
    }


def mean_rate(rows: list[Row]) -> float:
    """Of an even mix of these routes."""
    return float(len(rows) / sum(1 / row["requests/s"] for row in rows))


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--seconds", type=int, default=2, help="of each run of wrk")
    parser.add_argument(
        "--load", type=float, default=0.5, help="share of the top rate, for latency; 0 stops after the rates"
    )
    parser.add_argument("--data-dir", type=Path, help="a demo's folder to use, and fill with random events")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="foldin-serving-") as folder:
        tables = measure(given.data_dir or Path(folder), given.seconds, given.load)
    report.publish(given.out, "serving", tables)


if __name__ == "__main__":
    main()
