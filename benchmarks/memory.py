"""The time and memory of `foldin train --once` on a large generated shop, by stage.

Memory is the resident size of the command and its child, added up. Postgres is not counted.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from sqlalchemy import Engine

from benchmarks import generated, report
from benchmarks.processes import run_foldin, started
from benchmarks.report import Row
from benchmarks.scale import FEATURES, GB, in_their_categories, service_gigabytes, shop_traffic
from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.postgres import embedded
from foldin.settings import load_settings
from foldin.store import connect, copying, log, training, transaction
from foldin.store.database import one, run
from foldin.store.facts import imports
from foldin.store.facts.clock import POSTGRES_EPOCH

BLOCK_EVENTS = 1_000_000
TYPE_SHARES = {"view": 0.8, "cart": 0.1, "purchase": 0.1}
ORDER_SECONDS = 90 * 86_400  # a user's purchases within this time are one order
TEXTS = ("user_id", "item_id", "type", "order_id")


def event_block(items: int, first: int, count: int) -> pl.DataFrame:
    """Events of users who are in no other block, with types, orders and times to the microsecond."""
    rng, weights = np.random.default_rng(first), load_settings().weights
    table = generated.interaction_table(items, count, rng)
    users = table["user_id"].str.slice(1).cast(pl.Int64).to_numpy()
    names = [f"u{first // generated.EVENTS_PER_USER + user}" for user in range(users.max() + 1)]
    types = rng.choice(len(TYPE_SHARES), count, p=list(TYPE_SHARES.values()))
    microseconds = (table["timestamp"].to_numpy() - POSTGRES_EPOCH) * 10**6 + rng.integers(10**6, size=count)
    table = table.with_columns(
        user_id=pl.Series(names).gather(users),
        type=pl.Series(list(TYPE_SHARES)).gather(types),
        user_key=USERS.keys(names)[users],
        happened_at=microseconds,
        sent_at=microseconds,
        counts_as=np.array([weights.of(name, None, None, False) for name in TYPE_SHARES], np.float32)[types],
        quantity=rng.integers(1, 4, count).astype(np.float64),
    )
    order = pl.format("{}-{}", "user_id", pl.col("timestamp") // ORDER_SECONDS)
    table = table.with_columns(
        order_id=pl.when(pl.col("type") == "purchase").then(order).otherwise(pl.lit(""))
    )
    return table.drop("timestamp")


def fixed_columns(block: pl.DataFrame) -> Iterator[dict[str, Array | None]]:
    """The block in groups whose texts are of equal lengths. Rows of one size are far cheaper to pack."""
    for lengths, group in block.group_by(
        pl.col(name).str.len_bytes().alias(f"{name} bytes") for name in TEXTS
    ):
        columns: dict[str, Array | None] = {
            name: group[name].to_numpy() for name in block.columns if name not in TEXTS
        }
        for name, length in zip(TEXTS, lengths, strict=True):
            joined = np.frombuffer(group[name].str.join("").item().encode(), np.uint8)
            columns[name] = joined.reshape(len(group), -1) if length else None
        if columns["order_id"] is None:
            columns["quantity"] = None
        yield columns


def copy_events(engine: Engine, items: int, events: int) -> None:
    """Leave the table and the log's totals as an import would, with the indexes made last."""
    with transaction(engine) as conn, ThreadPoolExecutor(1) as generator:
        number = imports.begin_import(conn, "interactions", "generated")
        query = """SELECT indexname, indexdef FROM pg_indexes
                   WHERE schemaname = 'foldin' AND tablename = 'interactions'"""
        indexes = run(conn, query).fetchall()
        for name, _ in indexes:
            run(conn, f"DROP INDEX foldin.{name}")

        def generate(first: int) -> list[dict[str, Array | None]]:
            count = min(BLOCK_EVENTS, events - first)
            if count <= 0:
                return []
            block = event_block(items, first, count).with_columns(import_number=pl.lit(number, pl.Int32))
            return list(fixed_columns(block))

        coming = generator.submit(generate, 0)
        for first in range(0, events, BLOCK_EVENTS):
            groups, coming = coming.result(), generator.submit(generate, first + BLOCK_EVENTS)
            for columns in groups:
                copying.copy_rows(conn, "foldin.interactions", columns)
        for _, definition in indexes:
            run(conn, definition)
        query = "UPDATE foldin.changes SET arrived = %(events)s WHERE seq = %(seq)s"
        run(conn, query, events=events, seq=log.head(conn)[0].seq)


def load_shop(engine: Engine, folder: Path, items: int, events: int, environment: Mapping[str, str]) -> None:
    """Load whatever the folder does not have yet."""
    with transaction(engine) as conn:
        has_items = one(conn, "SELECT to_regclass('foldin.items')") is not None
        stored = log.head(conn)[1].stored if has_items else 0
    if stored not in (0, events):
        raise SystemExit(f"{folder} holds {stored:,} events; pass --events {stored}, or another --folder")
    if not stored:
        generated.item_table(items, np.random.default_rng(0)).write_parquet(path := folder / "items.parquet")
        run_foldin("import", "items", path, "--features", FEATURES, environment=environment)
        copy_events(engine, items, events)


class StageWatcher:
    """Samples the trainer's memory, under the stage that it last reported."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._sampled_at, self._asked_at = engine, time.monotonic(), 0.0
        self._processes: list[psutil.Process] = []
        self._stage = "starting"
        self._seconds: dict[str, float] = {}
        self._peaks: dict[str, tuple[int, int]] = {}  # resident bytes, and the part of them in mapped files

    def _look_around(self) -> None:
        commands = [child for child in psutil.Process().children() if "train" in child.cmdline()]
        self._processes = [each for command in commands for each in (command, *command.children(True))]
        with transaction(self._engine) as conn:
            status = training.read_training(conn)
        if status.activity:
            self._stage = status.activity["stage"]
        elif self._stage != "starting":
            self._stage = "finishing"

    def sample(self) -> None:
        now = time.monotonic()
        with suppress(psutil.NoSuchProcess):
            if now - self._asked_at > 0.5:
                self._asked_at = now
                self._look_around()
            usages = [process.memory_info() for process in self._processes]
            usage = sum(each.rss for each in usages), sum(each.shared for each in usages)
            self._peaks[self._stage] = max(usage, self._peaks.get(self._stage, usage))
        self._seconds[self._stage] = self._seconds.get(self._stage, 0) + now - self._sampled_at
        self._sampled_at = now

    def rows(self) -> list[Row]:
        stages = {stage: (self._seconds[stage], *peak) for stage, peak in self._peaks.items()}
        stages["all"] = (sum(self._seconds.values()), *max(self._peaks.values()))
        return [
            {"stage": stage, "seconds": seconds, "peak GB": peak / GB, "of which mapped files": mapped / GB}
            for stage, (seconds, peak, mapped) in stages.items()
        ]


def sizes(engine: Engine) -> Row:
    with transaction(engine) as conn:
        built = training.read_training(conn).built
        assert built
        return {
            "snapshot GB": built.size / GB,
            "interactions GB": one(conn, "SELECT pg_total_relation_size('foldin.interactions')") / GB,
            "database GB": one(conn, "SELECT pg_database_size(current_database())") / GB,
        }


def serve(items: int, events: int, environment: Mapping[str, str]) -> Row:
    began = time.monotonic()
    with started("foldin", "serve", probe="/readyz", environment=environment) as url:
        return {
            "start s": time.monotonic() - began,
            "in the user's categories": in_their_categories(shop_traffic(url, items, events), items),
            "GB": service_gigabytes(),
        }


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="a data folder to keep; one that is loaded is used again")
    parser.add_argument("--load-only", action="store_true", help="stop before training")
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = given.folder or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="foldin-memory-"))
        )
        environment = {**os.environ, "FOLDIN_DATA_DIR": str(folder)}
        engine = connect(stack.enter_context(embedded(folder)))
        stack.callback(engine.dispose)
        seconds = report.timed(lambda: load_shop(engine, folder, given.items, given.events, environment))
        print(f"loaded in {seconds:.0f} s", file=sys.stderr, flush=True)
        if given.load_only:
            return
        watcher = StageWatcher(engine)
        try:
            run_foldin("train", "--once", "--from-scratch", environment=environment, meanwhile=watcher.sample)
        finally:  # a long run's figures must outlive a failure in what follows
            print(report.table(watcher.rows()), file=sys.stderr, flush=True)
        tables = {
            f"Training on {given.events:,} events and {given.items:,} items": watcher.rows(),
            "Sizes": [sizes(engine)],
            "Serving": [serve(given.items, given.events, environment)],
        }
    report.publish(given.out, "memory", tables)


if __name__ == "__main__":
    main()
