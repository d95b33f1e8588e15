"""How fast `foldin import interactions` is, and in how much memory, beside a bare COPY of the same file.

The times include starting the command. A live write is made 20 times a second meanwhile.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Engine

from benchmarks.generated import interaction_table
from benchmarks.processes import run_foldin
from benchmarks.report import options, publish
from foldin.postgres import embedded
from foldin.schemas.weights import Weights
from foldin.store import connect, migrate, transaction
from foldin.store.database import driver, one, run
from foldin.store.facts.interactions import record_interactions

ITEMS = 100_000
LIVE = [{"user_id": "live", "item_id": "i0"}]


def write_file(path: Path, rows: int, with_ids: bool) -> None:
    table = interaction_table(ITEMS, rows, np.random.default_rng(0)).with_columns(
        timestamp=pl.from_epoch("timestamp").dt.strftime("%Y-%m-%dT%H:%M:%SZ"), type=pl.lit("view")
    )
    (table.with_columns(id=pl.format("e{}", pl.int_range(rows))) if with_ids else table).write_csv(path)


def bare_copy(engine: Engine, path: Path, with_ids: bool) -> float:
    """Seconds to COPY the file into a table with no index: no check, no log and no way to rerun."""
    start = time.perf_counter()
    with transaction(engine) as conn, path.open("rb") as file:
        run(conn, f"CREATE TABLE bare (u text, i text, at timestamptz, type text{', id text' * with_ids})")
        with driver(conn).cursor().copy("COPY bare FROM STDIN (FORMAT csv, HEADER)") as copy:
            while block := file.read(2**20):
                copy.write(block)
    seconds = time.perf_counter() - start
    with transaction(engine) as conn:
        run(conn, "DROP TABLE bare")
    return seconds


def timed_import(engine: Engine, url: str, path: Path) -> tuple[float, int, list[float]]:
    """Seconds, peak bytes, and the seconds that each live write took."""
    waits = []

    def write() -> None:
        sent = time.perf_counter()
        with transaction(engine) as conn:
            record_interactions(conn, LIVE, Weights({}, 4))
        waits.append(time.perf_counter() - sent)

    return *run_foldin("import", "interactions", path, "--database-url", url, meanwhile=write), waits


def measure(url: str, path: Path, rows: int, with_ids: bool) -> dict[str, Any]:
    engine = connect(url)
    with transaction(engine) as conn:
        run(conn, "DROP SCHEMA IF EXISTS foldin CASCADE")
    migrate(engine)
    write_file(path, rows, with_ids)
    copying = bare_copy(engine, path, with_ids)
    seconds, peak, waits = timed_import(engine, url, path)
    again, peak_again, _ = timed_import(engine, url, path)
    with transaction(engine) as conn:
        stored = one(conn, "SELECT count(*) FROM foldin.interactions WHERE user_id <> 'live'")
    engine.dispose()
    if stored != rows:
        raise SystemExit(f"{stored:,} of {rows:,} rows are stored")
    return {
        "rows": rows,
        "ids": "yes" if with_ids else "no",
        "rows/s": rows / seconds,
        "bare COPY rows/s": rows / copying,
        "share of bare COPY": copying / seconds,
        "peak MB": peak // 10**6,
        "again, rows/s": rows / again,
        "again, peak MB": peak_again // 10**6,
        "live write median ms": 1000 * float(np.median(waits)),
        "live write p99 ms": 1000 * float(np.quantile(waits, 0.99)),
    }


def main() -> None:
    parser = options(__doc__, data=False)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    arguments = parser.parse_args()
    cases = [(rows, False) for rows in arguments.rows] + [(arguments.rows[0], True)]
    with (
        tempfile.TemporaryDirectory(prefix="foldin-importing-") as folder,
        embedded(Path(folder, "data")) as url,
    ):
        results = [measure(url, Path(folder, "interactions.csv"), rows, with_ids) for rows, with_ids in cases]
    publish(arguments.out, "importing", {"Importing interactions from CSV": results})


if __name__ == "__main__":
    main()
