"""How fast `foldin import` is beside an earlier version of foldin, from a checkout of it.

Each import goes into an empty database and is then run again. A catalogue is then imported with every price
changed. The times include starting the command. CPU seconds
are those of the command and of Postgres together, so they hold on a busy machine too.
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
from foldin.cli.demo_data import data_folder
from foldin.postgres import embedded

THIS_CHECKOUT = Path(__file__).parents[1]
CATALOGUES = ("generated.csv", "generated.parquet", "real.csv", "real.parquet")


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


def measure(url: str, checkout: Path, kind: str, paths: list[Path], rows: int) -> dict[str, Any]:
    """`paths` holds the file, and perhaps a changed one."""
    with psycopg.connect(url, autocommit=True) as conn:
        conn.execute("DROP SCHEMA IF EXISTS foldin CASCADE")
        postgres = psutil.Process(conn.info.backend_pid).parent()
    # This creates the tables, and the interpreter's caches, before anything is timed.
    (one_user := paths[0].with_name("user.csv")).write_text("id\nwarm\n")
    run_import(checkout, url, "users", one_user, postgres)
    result = {
        "file": paths[0].name,
        "version": "this" if checkout == THIS_CHECKOUT else "earlier",
        "rows": rows,
    }
    for step, path in zip(("", "again, ", "changed, "), [paths[0], *paths], strict=False):
        seconds, cpu = run_import(checkout, url, kind, path, postgres)
        result |= {f"{step}rows/s": rows / seconds, f"{step}CPU s": cpu}
    return result


def real_items(rows: int) -> pl.DataFrame:
    """Complete Journey's products, repeated under further ids, with a title, a description and a price."""
    products = pl.read_parquet(data_folder() / "products.parquet")
    number = pl.int_range(rows)
    return products[np.arange(rows) % len(products)].select(
        "department",
        "brand",
        id=pl.format("{}-{}", "product_id", number // len(products)),
        category="product_category",
        manufacturer=pl.format("M{}", "manufacturer_id"),
        title=pl.concat_str("product_type", "package_size", separator=", ", ignore_nulls=True),
        description=pl.concat_str(
            "brand", "product_type", "product_category", separator=" ", ignore_nulls=True
        ),
        price=(number.hash() % 2_000 + 1) / 100,
    )


def write_catalogue(items: pl.DataFrame, path: Path) -> list[Path]:
    """Return the file, and a copy in which every price differs."""
    paths = [path, path.with_stem("changed-" + path.stem)]
    for table, target in zip((items, items.with_columns((pl.col("price") + 1).round(2))), paths, strict=True):
        table.write_csv(target) if path.suffix == ".csv" else table.write_parquet(target)
    return paths


def main() -> None:
    parser = options(__doc__, data=False)
    parser.add_argument(
        "--earlier", type=Path, required=True, help="a checkout of the version to compare with"
    )
    parser.add_argument("--items", type=int, default=500_000)
    parser.add_argument("--catalogues", nargs="+", choices=CATALOGUES, default=CATALOGUES)
    parser.add_argument("--interactions", type=int, default=2_000_000)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="foldin-imports-") as folder,
        embedded(Path(folder, "data")) as url,
    ):
        checkouts, tables = (arguments.earlier.resolve(), THIS_CHECKOUT), {}
        if rows := arguments.interactions:
            write_file(path := Path(folder, "interactions.csv"), rows, with_ids=False)
            tables["Interactions"] = [measure(url, each, "interactions", [path], rows) for each in checkouts]
        for name in arguments.catalogues if (rows := arguments.items) else ():
            items = (
                real_items(rows) if name.startswith("real") else item_table(rows, np.random.default_rng(0))
            )
            paths = write_catalogue(items, Path(folder, name))
            tables.setdefault("Items", []).extend(
                measure(url, each, "items", paths, rows) for each in checkouts
            )
    publish(arguments.out, "import_versions", tables)


if __name__ == "__main__":
    main()
