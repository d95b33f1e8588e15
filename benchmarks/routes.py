"""The time of every kind of request, one at a time, against a running foldin that needs no key.

Its items must have a `department`, a `category` and a `price`. Some of its users are deleted.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection
from statistics import median
from typing import Any
from urllib.parse import urlencode
from uuid import uuid4

from benchmarks import wrk
from benchmarks.traffic import Traffic
from foldin import Client

REQUESTS = 100
SECONDS = 1.0  # a kind of request is cut short after this long
LONG_HISTORY = 20_000  # interactions
DRAWN_ITEMS = 500
SCALED_PATHS = ("/recommend", "/similar", "/together")

Request = tuple[str, str, object]  # a method, a path and a body
Rules = dict[str, Callable[[], dict[str, Any]]]
Kinds = Iterator[tuple[str, Callable[[], Request]]]


def _drawing(shop: Traffic, client: Client) -> Callable[[str], Any]:
    """Draws a field's values by item, so common ones come up often."""
    ids = shop.rng.choices(shop.item_ids, k=DRAWN_ITEMS)
    described = [client.get_item(id).get("features") or {} for id in ids]
    return lambda field: shop.rng.choice(described).get(field)


def _filters_and_boost(shop: Traffic, drawn: Callable[[str], Any]) -> Rules:
    """No filter is ever the same as an earlier one."""
    fresh = shop.rng.random
    return {
        "": dict,
        ", a new filter: all but a category": lambda: {
            "filter": {"category": {"$nin": [drawn("category"), str(fresh())]}}
        },
        ", a new filter: a price limit": lambda: {"filter": {"price": {"$lt": drawn("price") + fresh()}}},
        ", a new filter: a department": lambda: {
            "filter": {"department": {"$in": [drawn("department"), str(fresh())]}}
        },
        ", `boost` for a department": lambda: {
            "boost": [{"filter": {"department": drawn("department")}, "by": 2}]
        },
    }


def rule_costs(shop: Traffic, seconds: int) -> dict[str, float]:
    """The time of a ranking with each rule over that of a plain one, from a worker's rates under wrk."""
    with Client(shop.url) as client:
        rules, costs = _filters_and_boost(shop, _drawing(shop, client)), {}
    for path in SCALED_PATHS:
        rates = {}
        for name, rule in rules.items():
            for _ in range(2):  # The first run builds the field's column.
                requests = [
                    wrk.post(path, query | rule()) for query in shop.queries(path, count=5_000 * seconds)
                ]
                rates[name] = wrk.run(shop.url, requests, seconds).rate
        costs |= {f"`{path}`{name}": rates[""] / rate for name, rate in rates.items() if name}
    return costs


def _rankings(shop: Traffic, client: Client) -> Kinds:
    rng, drawn = shop.rng, _drawing(shop, client)
    rules = _filters_and_boost(shop, drawn) | {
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

    for path in SCALED_PATHS:
        yield from ((f"`{path}`{name}", ranking(path, rule)) for name, rule in rules.items())
    yield from ((f"`{path}`", ranking(path, dict)) for path in ("/again", "/popular", "/trending"))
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
    posted: list[str] = []  # Only these are deleted, so that a later run finds the shop's own items.

    def new_item() -> Request:
        posted.append(uuid4().hex)
        return "POST", "/items", {"id": posted[-1], "features": {"category": "new"}}

    yield "`GET /model`", lambda: ("GET", "/model", None)
    yield "get an item", lambda: ("GET", f"/items/{next(items)}", None)
    yield "post an item", new_item
    yield "patch an item", lambda: ("PATCH", f"/items/{next(items)}", {"attributes": {"stock": 1}})
    yield "delete an item", lambda: ("DELETE", f"/items/{posted.pop()}", None)
    yield "post an interaction", lambda: ("POST", "/interactions", {"user_id": "u", "item_id": next(items)})
    yield "merge two users", lambda: ("POST", "/users/merge", {"from": next(users), "into": next(users)})
    yield "delete a user", lambda: ("DELETE", f"/users/{next(users)}", None)


def _placements_and_tracking(shop: Traffic) -> Kinds:
    def user() -> str:
        return shop.rng.choice(shop.user_ids)

    def viewed() -> Request:
        event = {"userId": user(), "event": "Product Viewed"}
        return "POST", "/v1/track", event | {"properties": {"product_id": shop.rng.choice(shop.item_ids)}}

    yield "put a placement", lambda: ("PUT", "/placements/home", {"ranking": "recommend"})
    yield "a placement's ranking", lambda: ("POST", "/placements/home/ranking", {"user_id": user()})
    yield "a placement's report", lambda: ("GET", "/placements/home/report", None)
    yield "`/v1/track`", viewed


def _median_ms(connection: HTTPConnection, draw: Callable[[], Request], count: int = REQUESTS) -> float:
    seconds: list[float] = []
    # The first request of a kind may build what the others use, so it does not count toward the limit.
    while len(seconds) < count and sum(seconds[1:]) < SECONDS:
        method, path, body = draw()
        content, began = None if body is None else json.dumps(body).encode(), time.perf_counter()
        connection.request(method, path, content, {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = response.read()
        seconds.append(time.perf_counter() - began)
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {answer.decode()}")
    return 1e3 * median(seconds[1:] or seconds)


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
        others = (*_placements_and_tracking(shop), *_records(shop))
        return found | {name: _median_ms(connection, draw) for name, draw in others}
