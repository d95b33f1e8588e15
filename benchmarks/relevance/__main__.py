"""NDCG@10 of the service at its default settings, over HTTP, as a ratio to the best peer.

Each peer keeps its best setting for each case, chosen on the test data, which flatters it. The peers take
far longer than foldin, so their scores are kept in the output folder. Delete peers.json to rerun them.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks import report
from benchmarks.processes import started
from benchmarks.relevance import ordered, ordered_peers, unordered, unordered_peers
from benchmarks.relevance.tasks import Task
from benchmarks.report import Row
from benchmarks.shops import SHOPS
from foldin import Client

STREAMED_FROM = 0.6


def _unordered(name: str, data: Path) -> Task:
    return unordered.hold_out(SHOPS[name](data))


# The streamed events go in batches of the last number.
SUITES = {
    "unordered": ({name: partial(_unordered, name) for name in SHOPS}, unordered_peers.scores, 200),
    "ordered": (ordered.TASKS, ordered_peers.scores, 500),
}


def score_service(task: Task, batch: int | None) -> tuple[dict[str, float], float]:
    """Each case's NDCG, and the seconds of training. With a `batch` size, the last events are streamed."""
    events = task.train.to_dict("records")
    first = int(len(events) * STREAMED_FROM) if batch else len(events)
    with (
        tempfile.TemporaryDirectory(prefix="foldin-relevance-") as folder,
        started("foldin", "up", "--data-dir", folder, probe="/readyz") as url,
        Client(url) as client,
    ):
        client.put_items(task.items)
        client.add_interactions(events[:first])
        began = time.monotonic()
        client.retrain()
        client.wait_until_idle(3_600)
        seconds = time.monotonic() - began
        for start in range(first, len(events), batch or 1):
            client.add_interactions(events[start : start + (batch or 1)])
        client.wait_until_idle(3_600)
        client.put_items(task.new_items)
        scores = {}
        for name, case in task.cases.items():
            rank = getattr(client, case.route.removeprefix("/"))
            answers = (rank(**query.body(), **case.rules)["items"] for query in case.queries)
            scores[name] = case.ndcg([[item["id"] for item in items] for items in answers])
    return scores, seconds


def best_peers(
    name: str, measure: Callable[[], Iterable[tuple[str, str, float]]], out: Path
) -> dict[str, list]:
    """The best peer of each case, with its NDCG."""
    path = out / "peers.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    if name not in known:
        found = [ordered_peers.PUBLISHED[name]] if name in ordered_peers.PUBLISHED else measure()
        known[name] = {case: [peer, ndcg] for case, peer, ndcg in sorted(found, key=lambda score: score[2])}
        out.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(known, indent=1))
    return known[name]


def main() -> None:
    parser = report.options(__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument(
        "--stream", action="store_true", help="train on 60%% of the events, and learn the rest online"
    )
    parser.add_argument("--only", nargs="+", help="the names of the data sets to run")
    given = parser.parse_args()
    tasks, score_peers, batch = SUITES[given.suite]
    rows: list[Row] = []
    means = []
    for name in given.only or tasks:
        task = tasks[name](given.data)
        peers = best_peers(name, partial(score_peers, task), given.out)
        scores, seconds = score_service(task, batch if given.stream else None)
        for case, ours in scores.items():
            peer, best = peers[case]
            compared = {"best peer": peer, "its NDCG": best, "foldin's": ours, "ratio": ours / best}
            rows.append({"data": name, "case": case, **compared, "training s": seconds})
        means.append(geometric_mean(row["ratio"] for row in rows[-len(scores) :]))
    summary = {
        "geometric mean of the data sets": geometric_mean(means),
        "lowest": min(r["ratio"] for r in rows),
    }
    title = f"relevance-{given.suite}{'-stream' * given.stream}"
    report.publish(given.out, title, {"NDCG@10": rows, "Ratio to the best peer": [summary]})


if __name__ == "__main__":
    main()
