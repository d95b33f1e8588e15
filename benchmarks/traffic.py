"""Measurements of any running foldin that needs no key: rates, recall, ingestion and freshness."""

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
STREAM_RATE = 1_100  # events a second; waiting for commits brings it down to about 1,000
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
        def subject() -> dict[str, Any]:
            if path in ("/recommend", "/again"):
                return {"user_id": self.rng.choice(self.user_ids)}
            item = self.rng.choice(self.item_ids)
            return {"/similar": {"item_id": item}, "/together": {"item_ids": [item]}}.get(path, {})

        return [
            subject() | ({"filter": self.rng.choice(self.filters)} if filtered else {}) for _ in range(count)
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
        rank: Callable[..., Any] = getattr(client, path.removeprefix("/"))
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
    with Client(traffic.url) as client:
        wrk.run(traffic.url, requests, 2, connections=connections)  # the first large batch starts a process
        client.wait_until_idle()
        stored, wal = client.model()["interactions"], _wal_position(engine)
        result = wrk.run(traffic.url, requests, seconds, connections=connections)
        ended = time.monotonic()
        while (model := client.model())["pending"]:
            time.sleep(0.2)
        stored, wal = model["interactions"] - stored, _wal_position(engine) - wal
        learned = time.monotonic() - ended
        client.wait_until_idle()
    if stored < result.requests * batch:
        raise RuntimeError(f"{result.requests * batch:,} events were acknowledged, but {stored:,} are stored")
    return {
        "events a request": batch,
        "connections": connections,
        "events/s": result.rate * batch,
        "p50 ms": result.p50,
        "all learned after s": learned,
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


def event_stream(traffic: Traffic, batch: int) -> AbstractContextManager[wrk.Load]:
    rate = STREAM_RATE / batch
    return wrk.loading(traffic.url, traffic.writes(batch), LONGEST_SECONDS, rate=rate, rest_seconds=1)


def freshness(traffic: Traffic, seconds: int) -> Row:
    """How the trainer keeps up with single events."""
    with Client(traffic.url) as client, event_stream(traffic, 1) as stream:
        lags = []
        for _ in range(seconds):
            time.sleep(1)
            lags.append(client.model()["lag_seconds"])
        waits = [seconds_to_serve_a_new_feature(traffic) for _ in range(3)]
        lags.append(client.model()["lag_seconds"])
        return {
            "events/s": stream.stop().rate,
            "trainer's lag, most s": max(lags),
            "at the end s": lags[-1],
            "new feature served, slowest of 3 s": None if None in waits else max(filter(None, waits)),
        }
