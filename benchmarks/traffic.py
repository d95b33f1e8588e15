"""Measurements of any running foldin that needs no key: rates, recall, latency, ingestion and freshness."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from random import Random
from statistics import mean
from typing import Any

from sqlalchemy import Engine

from benchmarks import wrk
from benchmarks.report import Row
from foldin import Client
from foldin.store import transaction
from foldin.store.database import one

QUERIES = 20_000
STREAM_RATE = 1_150  # events a second; waiting for commits brings it down to about 1,000
WINDOW_SECONDS = 3
LONGEST_SECONDS = 3_600


@dataclass
class Traffic:
    """Random requests about the ids and filters that a service knows."""

    url: str
    user_ids: Sequence[str]
    item_ids: Sequence[str]
    filters: Sequence[dict[str, Any]] = ()
    rng: Random = field(default_factory=lambda: Random(0))

    def queries(self, path: str, filtered: bool = False, count: int = QUERIES) -> list[dict[str, Any]]:
        name, ids = ("user_id", self.user_ids) if path == "/recommend" else ("item_id", self.item_ids)
        return [
            {name: id, **({"filter": self.rng.choice(self.filters)} if filtered else {})}
            for id in self.rng.choices(ids, k=count)
        ]

    def rankings(self, path: str, filtered: bool = False) -> list[str]:
        return [wrk.get(path, query) for query in self.queries(path, filtered)]

    def writes(self, batch: int = 1) -> list[str]:
        """Requests of `batch` events, each with an id of its own, as a client that may retry sends them."""

        def event(k: int) -> dict[str, str]:
            user, item = self.rng.choice(self.user_ids), self.rng.choice(self.item_ids)
            return {"user_id": user, "item_id": item, "type": "view", "id": f"{wrk.FRESH}/{k}"}

        batches = ([event(k) for k in range(batch)] for _ in range(max(QUERIES // batch, 10)))
        return [wrk.post("/interactions", events if batch > 1 else events[0]) for events in batches]


def recall(traffic: Traffic, path: str, filtered: bool = False, count: int = 200) -> float:
    """Recall@10 against `exact`. An item that ties with the last of the exact answer is as good as it."""
    shares = []
    with Client(traffic.url) as client:
        rank: Callable[..., Any] = client.recommend if path == "/recommend" else client.similar
        for query in traffic.queries(path, filtered, count):
            found, best = (rank(**query, exact=exact)["items"] for exact in (False, True))
            if best:
                shares.append(sum(item["score"] >= best[-1]["score"] for item in found) / len(best))
    return mean(shares)


def _wal_position(engine: Engine) -> int:
    with transaction(engine) as conn:
        return int(one(conn, "SELECT pg_current_wal_lsn() - '0/0'"))


def ingestion(traffic: Traffic, engine: Engine, batch: int, connections: int, seconds: int) -> Row:
    """The WAL is the whole server's, so it counts a running trainer's too."""
    requests = traffic.writes(batch)
    wrk.run(traffic.url, requests, 2, connections=connections)  # the first large batch starts a process
    with Client(traffic.url) as client:
        stored, wal = client.model()["interactions"], _wal_position(engine)
        result = wrk.run(traffic.url, requests, seconds, connections=connections)
        stored, wal = client.model()["interactions"] - stored, _wal_position(engine) - wal
    if stored < result.requests * batch:
        raise RuntimeError(f"{result.requests * batch:,} events were acknowledged, but {stored:,} are stored")
    return {
        "events a request": batch,
        "connections": connections,
        "events/s": result.rate * batch,
        "p50 ms": result.p50,
        "WAL bytes an event": round(wal / stored),
    }


def seconds_to_serve_a_new_feature(traffic: Traffic, patience: float = 30) -> float | None:
    """From the first clicks on a new brand until the service ranks by its embedding."""
    brand = f"brand-{secrets.token_hex(4)}"
    with Client(traffic.url) as client:
        client.put_items({"id": id, "features": {"label": brand}} for id in (brand, f"{brand}/unclicked"))

        def learned() -> bool:
            return client.similar_features(f"label:{brand}", n=1)["source"] == "model"

        if learned():
            raise RuntimeError("the feature has an embedding before any click, so the test shows nothing")
        started = time.monotonic()
        client.add_interactions({"user_id": user, "item_id": brand} for user in traffic.user_ids[:5])
        while time.monotonic() - started < patience:
            if learned():
                return time.monotonic() - started
            time.sleep(0.05)
    return None


def latency(name: str, result: wrk.Result) -> Row:
    shown = {"p50 ms": result.p50, "p99 ms": result.p99, "slowest ms": result.slowest}
    return {"while": name, "rankings/s": result.rate, **shown}


def _mixed(traffic: Traffic) -> list[str]:
    pairs = zip(traffic.rankings("/recommend"), traffic.rankings("/similar"), strict=True)
    return [request for pair in pairs for request in pair]


def _stream(traffic: Traffic) -> AbstractContextManager[wrk.Load]:
    return wrk.loading(traffic.url, traffic.writes(), LONGEST_SECONDS, rate=STREAM_RATE, rest_seconds=0.5)


def under_load(traffic: Traffic, rate: float, seconds: int) -> tuple[list[Row], Row]:
    """Rankings' latency at `rate`, quiet and then while single events stream in; and the trainer's lag."""
    rankings, lags = _mixed(traffic), []
    rows = [latency("nothing else runs", wrk.run(traffic.url, rankings, WINDOW_SECONDS, rate=rate))]
    with (
        Client(traffic.url) as client,
        _stream(traffic) as stream,
    ):
        with wrk.loading(traffic.url, rankings, seconds, rate=rate) as load:
            for _ in range(seconds):
                time.sleep(1)
                lags.append(client.model()["lag_seconds"])
            rows.append(latency("events stream in and are learned", load.result()))
        waits = [seconds_to_serve_a_new_feature(traffic) for _ in range(3)]
        lags.append(client.model()["lag_seconds"])
        freshness = {
            "events/s": stream.stop().rate,
            "trainer's lag, most s": max(lags),
            "at the end s": lags[-1],
            "new feature served, slowest of 3 s": None if None in waits else max(filter(None, waits)),
        }
    return rows, freshness


def through_a_swap(traffic: Traffic, rate: float) -> list[Row]:
    """Latency in short windows, as events stream in, from a retrain's start until it is served."""
    rankings, windows = _mixed(traffic), []
    with (
        Client(traffic.url) as client,
        _stream(traffic) as stream,
    ):
        model = before = client.retrain()
        while model["generation"] == before["generation"]:
            windows.append(wrk.run(traffic.url, rankings, WINDOW_SECONDS, rate=rate))
            if (model := client.model())["error"]:
                raise RuntimeError(model["error"])
        stream.stop()
    ordered = sorted(windows, key=lambda window: window.p99)
    return [
        latency(f"a retrain runs too: the median of {len(windows)} windows", ordered[len(ordered) // 2]),
        latency("the worst of them", ordered[-1]),
        latency("the one with the swap", windows[-1]),
    ]
