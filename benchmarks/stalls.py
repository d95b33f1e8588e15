"""The longest that /healthz waits while a request at each stated limit is served, beside another checkout."""

import json
import os
import runpy
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from benchmarks import report
from benchmarks.processes import run_foldin, started
from foldin.postgres import embedded

ITEMS = 2_000


class Request(NamedTuple):
    method: str
    path: str
    body: Any

    def encode(self) -> bytes:
        return (
            self.body
            if isinstance(self.body, bytes)
            else json.dumps(self.body, separators=(",", ":")).encode()
        )


def _item(**parts: Any) -> Request:
    return Request("POST", "/items", {"id": "large", **parts})


def _query(**parameters: Any) -> Request:
    return Request("POST", "/recommend", {"user_id": "u0", **parameters})


def _names(count: int, prefix: str = "v") -> list[str]:
    return [f"{prefix}{k}" for k in range(count)]


def _nested(depth: int, wrap: Callable[[Any], Any], value: Any) -> Any:
    return _nested(depth - 1, wrap, wrap(value)) if depth else value


def _attributes(values: int, each: int = 4_096) -> dict[str, list[str]]:
    return {f"a{start}": _names(min(each, values - start), f"{start}.") for start in range(0, values, each)}


def _long_texts(size: int) -> bytes:
    text = " ".join(_names(15_000))[:99_000]
    items = [{"id": f"long{k}", "text": text} for k in range(size // 100_000)]
    return json.dumps(items).encode().ljust(size)


def _brackets(count: int) -> bytes:
    return b'{"id":"large","attributes":{"a":[' + b",".join([b"[]"] * (count - 3)) + b"]}}"


def _members(marks: int) -> Request:
    return _query()._replace(body=b'{"filter":{%s}}' % b",".join(b'"%x":1' % k for k in range(marks - 1)))


# By the name of a limit, a request in which the limited thing has the given size.
SIZED: dict[str, Callable[[int], Request]] = {
    "ID_LENGTH": lambda size: _item(id="x" * size),
    "NAME_LENGTH": lambda size: _item(features={"x" * size: 1}),
    "VALUE_LENGTH": lambda size: _item(features={"a": "x" * size}),
    "TEXT_LENGTH": lambda size: _item(text=" ".join(_names(size // 4))[:size]),
    "FIELDS_PER_RECORD": lambda size: _item(features=dict.fromkeys(_names(size), 1)),
    "ATTRIBUTE_DEPTH": lambda size: _item(attributes={"a": _nested(size, lambda value: [value], 1)}),
    "ATTRIBUTE_VALUES": lambda size: _item(attributes=_attributes(size)),
    "BRACKETS_PER_BODY": lambda size: Request("POST", "/items", _brackets(size)),
    "VECTOR_LENGTH": lambda size: _item(vector=[0.5] * size),
    "VALUES_PER_RECORD": lambda size: _item(features={"tags": _names(size)}),
    "RANKING_LENGTH": lambda size: _query(n=size, explain=True),
    "RANKING_DEPTH": lambda size: _query(n=1_000, offset=size - 1_000),
    "IDS_PER_QUERY": lambda size: _query(
        **dict.fromkeys(("item_ids", "exclude", "candidates"), _names(size, "i"))
    ),
    "FIELDS_PER_QUERY": lambda size: _query(n=1_000, fields=_names(size)),
    "MAX_PER_FIELDS": lambda size: _query(max_per=dict.fromkeys(["kind", *_names(size - 1)], 2)),
    "BOOSTS": lambda size: _query(boost=[{"filter": {"kind": kind}, "by": 2} for kind in _names(size)]),
    "FILTER_CLAUSES": lambda size: _query(filter={name: {"$ne": 1} for name in _names(size)}),
    "FILTER_VALUES": lambda size: _query(filter={"kind": {"$in": _names(size)}}),
    "QUERY_BYTES": lambda size: _query()._replace(
        body=_query(exclude=_names(8_000, "x" * 500)).encode().ljust(size)
    ),
    "BATCH_RECORDS": lambda size: Request(
        "POST", "/interactions", [{"user_id": "busy", "item_id": id} for id in _names(size, "i")]
    ),
    "BODY_BYTES": lambda size: Request("POST", "/items", _long_texts(size)),
}


def requests_at(limits: Mapping[str, int]) -> Iterator[tuple[str, Request]]:
    # A version without a limit on all of an item's attributes allows each of them to be full.
    widest = limits.get("ATTRIBUTE_VALUES", limits["FIELDS_PER_RECORD"] * limits["VALUES_PER_RECORD"])
    for name, sized in SIZED.items():
        yield name, sized(widest if name == "ATTRIBUTE_VALUES" else limits[name])
        if name == "ATTRIBUTE_VALUES":
            yield "a patch of that item", Request("PATCH", "/items/large", {"available": True})
        elif name == "VALUES_PER_RECORD":
            yield (
                "explaining that item",
                Request("POST", "/similar", {"item_id": "large", "n": 1_000, "explain": True}),
            )
    yield "ANSWER_BYTES", _query(candidates=_names(165, "long"), n=165, fields=["*"])
    marks = limits.get("MARKS_PER_QUERY", limits["QUERY_BYTES"])
    empty_lists = b",".join([b"[]"] * (min(marks // 2, limits["QUERY_BYTES"] // 3) - 10))
    yield "a query of brackets", _query()._replace(body=b'{"filter":{"a":[%s]}}' % empty_lists)
    yield "a query of members", _members(min(marks, limits["QUERY_BYTES"] // 10))
    length = limits["VALUE_LENGTH"]
    count = limits.get("RECORD_LENGTH", limits["BODY_BYTES"] // 2 - 2**16) // (length + 4)
    values = [name.ljust(length, "x") for name in _names(count)]
    yield "the longest values", _item(features={"a": values}, attributes={"b": values})
    wide = {"features": {"tags": _names(limits["VALUES_PER_RECORD"])}, "attributes": _attributes(widest)}
    count = limits["BODY_BYTES"] // (len(_item(**wide).encode()) + 10)
    yield (
        "a batch of the widest items",
        Request("POST", "/items", [{"id": id, **wide} for id in _names(count, "wide")]),
    )


def longest_stall(client: httpx.Client, request: Request) -> tuple[float, int]:
    """In milliseconds, with the request's status."""
    body, done = request.encode(), threading.Event()

    def probe() -> float:
        longest = 0.0
        with closing(HTTPConnection(client.base_url.host, client.base_url.port)) as connection:
            while not done.wait(0.002):
                began = time.perf_counter()
                connection.request("GET", "/healthz")
                connection.getresponse().read()
                longest = max(longest, time.perf_counter() - began)
        return longest

    with ThreadPoolExecutor(1) as pool:
        longest = pool.submit(probe)
        try:
            status = client.request(request.method, request.path, content=body).status_code
            client.get("/model")  # This waits until the write is applied.
        finally:
            done.set()
    return 1e3 * longest.result(), status


@contextmanager
def trained_shop(checkout: Path) -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory() as folder, embedded(Path(folder)) as database_url:
        source = {"PYTHONPATH": str(checkout.resolve()), "PYTHONSAFEPATH": "1"}
        environment = os.environ | source | {"FOLDIN_DATABASE_URL": database_url, "FOLDIN_DATA_DIR": folder}
        run_foldin("migrate", environment=environment)
        with (
            started("foldin", "serve", probe="/readyz", environment=environment) as url,
            httpx.Client(
                base_url=url, headers={"Content-Type": "application/json"}, timeout=None, trust_env=False
            ) as client,
        ):
            items = [
                {"id": f"i{k}", "features": {"kind": f"v{k % 40}", "tags": f"v{k}"}} for k in range(ITEMS)
            ]
            clicks = [{"user_id": f"u{k % 40}", "item_id": f"i{k * 41 % ITEMS}"} for k in range(900)]
            client.post("/items", json=items).raise_for_status()
            client.post("/interactions", json=clicks).raise_for_status()
            run_foldin("train", "--once", environment=environment)
            while client.get("/model").json()["state"] != "idle":
                time.sleep(0.1)
            yield client


def stalls(checkout: Path) -> dict[str, tuple[float, int]]:
    limits = runpy.run_path(str(checkout / "foldin/limits.py"))
    with trained_shop(checkout) as client:
        return {name: longest_stall(client, request) for name, request in requests_at(limits)}


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--other", type=Path, help="a checkout of the version to compare with")
    given = parser.parse_args()
    checkouts = {"this": Path(__file__).parents[1]} | ({"other": given.other} if given.other else {})
    rows: dict[str, dict[str, Any]] = {}
    for version, checkout in checkouts.items():
        found = stalls(checkout)
        for name, (stall, status) in (found | {"the longest": (max(found.values())[0], None)}).items():
            rows.setdefault(name, {"at": name}).update(
                {f"{version}, ms": stall, f"{version}, status": status}
            )
    report.publish(given.out, "stalls", {"The longest wait of /healthz": list(rows.values())})


if __name__ == "__main__":
    main()
