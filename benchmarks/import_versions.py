"""How fast `foldin import` is beside an earlier version of foldin, from a checkout of it.

Each import goes into an empty database and is then run again. The times include starting the command.
CPU seconds are those of the command and of Postgres together, so they hold on a busy machine too.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil
import psycopg

from benchmarks.generated import item_table
from benchmarks.importing import write_file
from benchmarks.report import options, publish
from foldin.postgres import embedded

THIS_CHECKOUT = Path(__file__).parents[1]


def cpu_seconds(postgres: psutil.Process) -> float:
    """The CPU time of this process's finished children, and of Postgres's."""
    own, server = os.times(), postgres.cpu_times()
    return own.children_user + own.children_system + server.children_user + server.children_system


def run_import(
    checkout: Path, url: str, kind: str, path: Path, postgres: psutil.Process
) -> tuple[float, float]:
    """Return the seconds on the clock, and the CPU seconds."""
    command = [sys.executable, "-m", "foldin", "import", kind, str(path), "--database-url", url]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    began, cpu = time.perf_counter(), cpu_seconds(postgres)
    subprocess.run(command, env=environment, cwd=path.parent, stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - began
    time.sleep(0.5)  # Postgres counts a connection's time once its process has ended.
    return seconds, cpu_seconds(postgres) - cpu


def measure(url: str, checkout: Path, kind: str, path: Path, rows: int) -> dict[str, Any]:
    with psycopg.connect(url, autocommit=True) as conn:
        conn.execute("DROP SCHEMA IF EXISTS foldin CASCADE")
        postgres = psutil.Process(conn.info.backend_pid).parent()
    # This creates the tables, and the interpreter's caches, before anything is timed.
    (one_user := path.with_name("user.csv")).write_text("id\nwarm\n")
    run_import(checkout, url, "users", one_user, postgres)
    (seconds, cpu), (again, cpu_again) = (run_import(checkout, url, kind, path, postgres) for _ in range(2))
    return {
        "file": path.name,
        "version": "this" if checkout == THIS_CHECKOUT else "earlier",
        "rows": rows,
        "rows/s": rows / seconds,
        "CPU s": cpu,
        "again, rows/s": rows / again,
        "again, CPU s": cpu_again,
    }


def main() -> None:
    parser = options(__doc__, data=False)
    parser.add_argument(
        "--earlier", type=Path, required=True, help="a checkout of the version to compare with"
    )
    parser.add_argument("--items", type=int, default=500_000)
    parser.add_argument("--interactions", type=int, default=2_000_000)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="foldin-imports-") as folder,
        embedded(Path(folder, "data")) as url,
    ):
        cases = []
        if rows := arguments.interactions:
            write_file(path := Path(folder, "interactions.csv"), rows, with_ids=False)
            cases.append(("interactions", path, rows))
        if rows := arguments.items:
            items = item_table(rows, np.random.default_rng(0))
            items.with_columns(pl.col(pl.List(pl.String)).list.join("|")).write_csv(Path(folder, "items.csv"))
            items.write_parquet(Path(folder, "items.parquet"))
            cases += [("items", Path(folder, f"items.{suffix}"), rows) for suffix in ("csv", "parquet")]
        checkouts = arguments.earlier.resolve(), THIS_CHECKOUT
        results = [measure(url, checkout, *case) for case in cases for checkout in checkouts]
    publish(arguments.out, "import_versions", {"Importing, beside an earlier version": results})


if __name__ == "__main__":
    main()
