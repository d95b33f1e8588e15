"""Events a second through Segment's /v1/batch, beside POST /interactions at the same batch size."""

import os
import tempfile
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

from benchmarks import report, wrk
from benchmarks.processes import run_foldin, started
from foldin.postgres import embedded

BATCH_SIZES = (1, 20, 100, 1_000)
CONNECTIONS = 8
ROUNDS = 3
TIMESTAMP = "2026-03-01T10:00:00.000Z"


def _interaction(rng: Random, k: int) -> dict[str, Any]:
    user, item = rng.randrange(10_000), rng.randrange(10_000)
    ids = {"user_id": f"u{user}", "item_id": f"i{item}", "id": f"{wrk.FRESH}/{k}"}
    return {**ids, "type": "view", "timestamp": TIMESTAMP}


def _message(interaction: dict[str, Any]) -> dict[str, Any]:
    """The same event, with all that Segment's Python library sends."""
    return {
        "type": "track",
        "event": "Product Viewed",
        "userId": interaction["user_id"],
        "anonymousId": None,
        "messageId": interaction["id"],
        "timestamp": TIMESTAMP,
        "properties": {"product_id": interaction["item_id"]},
        "context": {"library": {"name": "analytics-python", "version": "2.3.0"}},
        "integrations": {},
    }


def compare(url: str, size: int, seconds: int) -> report.Row:
    rng = Random(0)
    batches = [[_interaction(rng, k) for k in range(size)] for _ in range(max(2_000 // size, 10))]
    requests = {
        "/interactions": [wrk.post("/interactions", batch) for batch in batches],
        "/v1/batch": [wrk.post("/v1/batch", {"batch": list(map(_message, batch))}) for batch in batches],
    }
    rates: dict[str, list[float]] = {path: [] for path in requests}
    # The two take turns, so that the growing table slows both alike. The first round only warms up.
    for _ in range(1 + ROUNDS):
        for path, sent in requests.items():
            rates[path].append(size * wrk.run(url, sent, seconds, connections=CONNECTIONS).rate)
    plain, segment = (median(measured[1:]) for measured in rates.values())
    return {"events a request": size, "/interactions": plain, "/v1/batch": segment, "ratio": segment / plain}


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--seconds", type=int, default=3, help="length of each run")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, embedded(Path(folder)) as database_url:
        environment = os.environ | {"FOLDIN_DATABASE_URL": database_url, "FOLDIN_DATA_DIR": folder}
        run_foldin("migrate", environment=environment)
        with started("foldin", "serve", probe="/readyz", environment=environment) as url:
            rows = [compare(url, size, given.seconds) for size in BATCH_SIZES]
    report.publish(given.out, "tracking", {"Events stored a second": rows})


if __name__ == "__main__":
    main()
