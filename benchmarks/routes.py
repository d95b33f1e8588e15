"""The time of every kind of request, one at a time, against a running foldin that needs no key.

Its items must have a `department` and a `category`. Some of its items and users are deleted.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection
from statistics import median
from typing import Any
from urllib.parse import urlencode

from benchmarks.traffic import Traffic
from foldin import Client

REQUESTS = 100
SECONDS = 1.0  # a kind of request is cut short after this long
LONG_HISTORY = 20_000  # interactions

Request = tuple[str, str, object]  # a method, a path and a body
Kinds = Iterator[tuple[str, Callable[[], Request]]]


def _rankings(shop: Traffic, client: Client) -> Kinds:
    """Values are drawn by item, so common ones come up often."""
    rng = shop.rng
    described = [client.get_item(id).get("features") or {} for id in rng.choices(shop.item_ids, k=REQUESTS)]

    def drawn(field: str) -> Any:
        return rng.choice([features[field] for features in described if features.get(field)])

    rules: dict[str, Callable[[], dict[str, Any]]] = {
        "": dict,
        ", a filter never seen before": lambda: {
            "filter": {"category": {"$nin": [drawn("category"), str(rng.random())]}}
        },
        ", `boost`": lambda: {"boost": [{"filter": {"department": drawn("department")}, "by": 2}]},
        ", `max_per`": lambda: {"max_per": {"category": 2}},
        ", 1,000 `candidates`": lambda: {"candidates": rng.choices(shop.item_ids, k=1_000)},
        ", `n` 1,000": lambda: {"n": 1_000},
        ", `explain`": lambda: {"explain": True},
        ", `exact`": lambda: {"exact": True},
    }

    def ranking(path: str, rule: Callable[[], dict[str, Any]]) -> Callable[[], Request]:
        return lambda: ("POST", path, shop.queries(path, count=1)[0] | rule())

    def features(kind: str, **query: str) -> Request:
        return "GET", f"/features/{kind}?{urlencode(query)}", None

    for path in ("/recommend", "/similar"):
        yield from ((f"`{path}`{name}", ranking(path, rule)) for name, rule in rules.items())
    yield (
        "`/recommend`, a cart",
        lambda: ("POST", "/recommend", {"item_ids": rng.choices(shop.item_ids, k=3)}),
    )
    yield "`/recommend`, a stranger", lambda: ("POST", "/recommend", {})
    yield "`/features/similar`", lambda: features("similar", feature=f"category:{drawn('category')}")
    yield (
        "`/features/recommend`",
        lambda: features("recommend", user_id=rng.choice(shop.user_ids), field="category"),
    )


def _long_history(item_id: str) -> Kinds:
    click = {"user_id": "busy", "item_id": item_id}
    yield "a long history: `/recommend`", lambda: ("POST", "/recommend", {"user_id": "busy"})
    yield "a long history: add to it", lambda: ("POST", "/interactions", click)
    yield "a long history: read a page", lambda: ("GET", "/users/busy/interactions", None)


def _records(shop: Traffic) -> Kinds:
    rng = shop.rng
    items, users = (
        iter(rng.sample(sorted(set(ids)), 4 * REQUESTS)) for ids in (shop.item_ids, shop.user_ids)
    )
    yield "`GET /model`", lambda: ("GET", "/model", None)
    yield "get an item", lambda: ("GET", f"/items/{next(items)}", None)
    yield (
        "post an item",
        lambda: ("POST", "/items", {"id": str(rng.random()), "features": {"category": "new"}}),
    )
    yield "patch an item", lambda: ("PATCH", f"/items/{next(items)}", {"attributes": {"stock": 1}})
    yield "delete an item", lambda: ("DELETE", f"/items/{next(items)}", None)
    yield "post an interaction", lambda: ("POST", "/interactions", {"user_id": "u", "item_id": next(items)})
    yield "merge two users", lambda: ("POST", "/users/merge", {"from": next(users), "into": next(users)})
    yield "delete a user", lambda: ("DELETE", f"/users/{next(users)}", None)


def _median_ms(connection: HTTPConnection, draw: Callable[[], Request], count: int = REQUESTS) -> float:
    seconds: list[float] = []
    while len(seconds) < count and sum(seconds) < SECONDS:
        method, path, body = draw()
        content, began = None if body is None else json.dumps(body).encode(), time.perf_counter()
        connection.request(method, path, content, {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = response.read()
        seconds.append(time.perf_counter() - began)
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {answer.decode()}")
    return 1e3 * median(seconds)


def time_routes(shop: Traffic) -> dict[str, float]:
    """Median milliseconds, by kind of request."""
    with Client(shop.url) as client, closing(HTTPConnection(shop.url.removeprefix("http://"))) as connection:
        found = {"`/healthz`": _median_ms(connection, lambda: ("GET", "/healthz", None))}
        found |= {name: _median_ms(connection, draw) for name, draw in _rankings(shop, client)}
        seen = shop.rng.choices(shop.item_ids, k=LONG_HISTORY)
        client.add_interactions({"user_id": "busy", "item_id": id} for id in seen)
        found |= {name: _median_ms(connection, draw) for name, draw in _long_history(seen[0])}
        found["a long history: delete its user"] = _median_ms(
            connection, lambda: ("DELETE", "/users/busy", None), 1
        )
        return found | {name: _median_ms(connection, draw) for name, draw in _records(shop)}
