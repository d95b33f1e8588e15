"""The HTTP service on the demo's data, with default settings and one worker, under wrk.

Rankings are measured beside a FastAPI route that does nothing and beside LightFM, in turns.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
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
THIS_CHECKOUT = Path(__file__).resolve().parents[1]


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


@contextmanager
def running_demo(folder: Path | None, checkout: Path = THIS_CHECKOUT) -> Iterator[tuple[Traffic, Path]]:
    """The idle demo and its data folder. That is a copy of `folder`, or else the demo loads and trains."""
    with tempfile.TemporaryDirectory(prefix="foldin-serving-") as data_dir:
        if folder:
            shutil.copytree(folder, data_dir, dirs_exist_ok=True)
        environment = {**os.environ, "PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}
        with (
            started(
                "foldin", "demo", "--data-dir", data_dir, probe="/readyz", environment=environment
            ) as url,
            Client(url) as client,
        ):
            while not (model := client.model())["generation"]:
                if model["error"]:
                    raise SystemExit(f"the demo did not train: {model['error']}")
                time.sleep(0.5)
            client.wait_until_idle()
            yield demo_traffic(url), Path(data_dir)


def writes(shop: Traffic, data_dir: Path, seconds: int) -> dict[str, list[Row]]:
    freshness = traffic.freshness(shop, 5 * seconds)
    with embedded(data_dir) as database_url:
        engine = connect(database_url)
        sizes = ((1, 64), (1_000, 4), (10_000, 2))
        ingested = [traffic.ingestion(shop, engine, *size, 4 * seconds) for size in sizes]
        engine.dispose()
    return {"Learning from a stream": [freshness], "Ingestion, with the trainer running": ingested}


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--seconds", type=int, default=2, help="of each run of wrk")
    parser.add_argument("--rankings-only", action="store_true", help="leave out the writes")
    parser.add_argument("--folder", type=Path, help="a trained demo's data folder, which is copied")
    given = parser.parse_args()
    with running_demo(given.folder) as (shop, data_dir):
        tables = {"Rankings, one worker": rates(shop, given.seconds)}
        if not given.rankings_only:
            tables |= writes(shop, data_dir, given.seconds)
    report.publish(given.out, "serving", tables)


if __name__ == "__main__":
    main()
