"""A logged and rotated placement on the demo's data, under wrk, beside an empty route and `/recommend`."""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx

from benchmarks import report, wrk
from benchmarks.processes import started
from benchmarks.report import Row
from benchmarks.serving import PEER_DIM, demo_traffic

PLACEMENTS = {
    "logged": {"ranking": "recommend"},
    "logged-and-rotated": {"ranking": "recommend", "rotate": True},
    "with-an-experiment": {"ranking": "recommend", "rotate": True, "variants": {"b": {"share": 0.5}}},
    "with-explore": {"ranking": "recommend", "rotate": True, "explore": 0.1},
}


def rates(client: httpx.Client, url: str, seconds: int, rounds: int) -> list[Row]:
    """Each rate is the median of its rounds. Postgres shares the machine's cores with the worker and wrk."""
    queries = demo_traffic(url).queries("/recommend")
    for name, definition in PLACEMENTS.items():
        client.put(f"/placements/{name}", json=definition).raise_for_status()
    paths = ["/recommend", *(f"/placements/{name}/ranking" for name in PLACEMENTS)]
    peer = "benchmarks.serving_peers", "--dim", str(PEER_DIM)
    with started(*peer, probe="/nothing", environment={**os.environ, "OPENBLAS_NUM_THREADS": "1"}) as peers:
        loads = [(peers, [wrk.get("/nothing", {})])]
        loads += [(url, [wrk.get(path, query) for query in queries]) for path in paths]
        measured = [[wrk.run(*load, seconds) for load in loads] for _ in range(rounds)]
    by_route = dict(zip(["an empty FastAPI route", *paths], zip(*measured, strict=True), strict=True))
    nothing = median(result.rate for result in by_route["an empty FastAPI route"])
    rows = []
    for route, results in by_route.items():
        rate = median(result.rate for result in results)
        row: Row = {"route": route, "requests/s": rate, "of an empty route": rate / nothing}
        if route.endswith("/ranking"):
            began = time.perf_counter()
            found = client.get(route.removesuffix("ranking") + "report").raise_for_status().json()
            logged = sum(variant["rankings"] for variant in found["variants"].values())
            answered = sum(result.requests for result in results)
            row = {**row, "answered": answered, "logged": logged, "report, s": time.perf_counter() - began}
        rows.append(row)
    return rows


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--seconds", type=int, default=3, help="of each run of wrk")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data-dir", type=Path, help="a demo's folder to use, and fill with answers")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="foldin-placements-") as folder,
        started("foldin", "demo", "--data-dir", str(given.data_dir or folder), probe="/readyz") as url,
        httpx.Client(base_url=url, timeout=600, trust_env=False) as client,
    ):
        while not (model := client.get("/model").json())["generation"] or model["state"] != "idle":
            if model["error"]:
                raise SystemExit(f"the demo did not train: {model['error']}")
            time.sleep(0.5)
        rows = rates(client, url, given.seconds, given.rounds)
    report.publish(given.out, "placement-speed", {"Placements, one worker": rows})


if __name__ == "__main__":
    main()
