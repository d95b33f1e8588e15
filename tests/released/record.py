"""Record a small database of a released version, which every later commit must open.

Start that version on an empty database, with `FOLDIN_DIM=8`, and then run:

    python -m tests.released.record API_URL DATABASE_URL tests/released/VERSION

It writes `VERSION.sql.gz`, and what that version answered to `VERSION.json.gz`. Never record a version again.
`VERSION.examples.json.gz` holds the code blocks of its README and guide, from `tests.manual.pages.blocks`.
"""

import gzip
import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote

import httpx

from tests.shop import shop_interactions, shop_items

MUG = {
    "id": "mug/é 1",
    "text": "Enamel mug",
    "features": {"category": "a", "price": 7.5, "tags": ["camp", "blue"], "style": {"plain": 0.5}},
    "attributes": {"stock": {"north": 3}, "code": 9007199254740993},
    "vector": [0.25, -1],
}
RETRIED = {"user_id": "ua0", "item_id": "a1", "type": "purchase", "id": "order-1/1"}
DETAILED = [
    RETRIED,
    {"user_id": "ua0", "item_id": "b0", "rating": 1.5, "timestamp": "2026-03-01T10:00:00.123456Z"},
    {"user_id": "ua0", "item_id": MUG["id"], "type": "Try on", "weight": 2.5},
    {"user_id": "ua1", "item_id": "a2", "type": "refund"},
    {"user_id": "ua1", "item_id": "b2", "type": "impression", "timestamp": "9999-12-31", "id": "far-ahead"},
    {"user_id": "visitor", "item_id": "b3", "type": "view"},
    {"user_id": "ub1", "item_id": "never-listed"},
]
USERS = ["ua0", "ua1", "ub0", "ub1", "ub2", "visitor", "late-visitor", "ub19"]
ITEMS = [MUG["id"], "a0", "a28", "a29", "b29", "never-listed"]


def answers(api):
    """The status and body of each record and history."""
    paths = [f"/items/{quote(id, safe='')}" for id in ITEMS]
    paths += [f"/users/{id}{part}" for id in USERS for part in ("", "/interactions")]
    replies = {path: api.get(path) for path in paths}
    return {
        path: [reply.status_code, reply.json() if reply.is_success else None]
        for path, reply in replies.items()
    }


def settle(api):
    while api.get("/model").json()["state"] != "idle":
        time.sleep(0.2)


def fill(api):
    def send(method, path, body=None):
        api.request(method, path, json=body).raise_for_status()

    send("POST", "/items", [*shop_items(), MUG])
    send("POST", "/users", [{"id": "ua0", "features": {"age": 41}}, {"id": "visitor", "text": "likes tents"}])
    send("POST", "/interactions", [*shop_interactions(), *DETAILED])
    send("POST", "/users/merge", {"from": "visitor", "into": "ub0"})
    send("DELETE", "/items/a29")
    send("DELETE", "/users/ub19")
    send("POST", "/model/retrain")
    settle(api)
    # These come after the snapshot, so they are in the change log too.
    send("POST", "/interactions", [{"user_id": "late-visitor", "item_id": "b4"}])
    send("POST", "/users/merge", {"from": "late-visitor", "into": "ub2"})
    send("PATCH", "/items/a28", {"available": False})
    send("DELETE", "/items/b29")
    settle(api)


def main(url, database_url, stem):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as api:
        fill(api)
        counts = {name: api.get("/model").json()[name] for name in ("users", "items", "interactions")}
        expected = {"counts": counts, "answers": answers(api)}
    options = ["--schema=foldin", "--no-owner", "--rows-per-insert=1000"]
    dump = subprocess.check_output(["pg_dump", *options, database_url], text=True)
    # Lines that start with a backslash are for psql, and the tests send the dump straight to the server.
    sql = "".join(line for line in dump.splitlines(keepends=True) if not line.startswith("\\"))
    for suffix, text in ((".sql.gz", sql), (".json.gz", json.dumps(expected))):
        Path(stem + suffix).write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
