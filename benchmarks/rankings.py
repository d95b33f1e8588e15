"""What each kind of ranking costs in one process, without HTTP, and its recall against `exact`."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.snapshots import Shop, complete_journey, generated_shop, trained_snapshot
from foldin.ranking import answers
from foldin.ranking.queries import RecommendFeaturesQuery, RecommendQuery, SimilarFeaturesQuery, SimilarQuery
from foldin.settings import Settings
from foldin.snapshot import Snapshot

QUERIES = 300
CHECKED = 100
SECONDS = 1.0  # a kind of query is cut short after this long

Asked = list[dict[str, Any]]


def rules(shop: Shop, rng: np.random.Generator) -> dict[str, Callable[[], dict[str, Any]]]:
    """Each draws the rule for one query. Values are drawn by item, so common ones come up often."""

    def drawn(column: str, count: int = 1) -> list[Any]:
        return shop[0][column].gather(rng.integers(0, len(shop[0]), count)).to_list()

    return {
        "plain": dict,
        "filter: a department": lambda: {"filter": {"department": drawn("department")[0]}},
        "filter: a category": lambda: {"filter": {"category": drawn("category")[0]}},
        "filter: never seen before": lambda: {"filter": {"category": {"$nin": drawn("category", 3)}}},
        "filter: unsold items": lambda: {"filter": {"sold": False}},
        "boost": lambda: {"boost": [{"filter": {"department": drawn("department")[0]}, "by": 2}]},
        "max_per": lambda: {"max_per": {"category": 2}},
        "candidates: 1,000": lambda: {"candidates": drawn("id", 1_000)},
        "fields": lambda: {"fields": ["*"]},
        "n: 50": lambda: {"n": 50},
        "n: 1,000": lambda: {"n": 1_000},
        "explain": lambda: {"explain": True},
        "exact": lambda: {"exact": True},
    }


def timed(snapshot: Snapshot, answer: Callable[..., Any], kind: Any, asked: Asked) -> dict[str, Any]:
    seconds, slow = [], 0
    for query in asked:
        started = time.thread_time()
        validated = kind.model_validate(query)
        slow += answers.is_slow(snapshot, validated)
        answer(snapshot, validated)
        seconds.append(time.thread_time() - started)
        if sum(seconds) > SECONDS:
            break
    median, worst = np.percentile(seconds, [50, 99]) * 1e6
    return {"median µs": round(median), "p99 µs": round(worst), "sent to a thread": slow / len(seconds)}


def recall(snapshot: Snapshot, answer: Callable[..., Any], kind: Any, asked: Asked) -> float:
    """An item that ties with the last of the exact answer is as good as that one."""
    shares = []
    for query in asked[:CHECKED]:
        found, best = (answer(snapshot, kind(**query | {"exact": flag}))["items"] for flag in (False, True))
        shares += [sum(item["score"] >= best[-1]["score"] for item in found) / len(best)] if best else []
    return float(np.mean(shares))


def measure(shop: Shop, snapshot: Snapshot) -> list[dict[str, Any]]:
    rng, rows = np.random.default_rng(0), []
    users = shop[1]["user_id"].unique().sort().sample(QUERIES, seed=0).to_list()
    items = shop[0]["id"].sample(QUERIES, seed=0).to_list()
    carts = shop[1]["item_id"].sample(3 * QUERIES, seed=0).to_numpy().reshape(-1, 3).tolist()
    for route, answer, kind, subjects, some_rules in (
        ("recommend", answers.recommend, RecommendQuery, [{"user_id": key} for key in users], None),
        ("similar", answers.similar, SimilarQuery, [{"item_id": key} for key in items], None),
        ("recommend, a cart", answers.recommend, RecommendQuery, [{"item_ids": cart} for cart in carts], 2),
        ("recommend, a stranger", answers.recommend, RecommendQuery, [{}] * QUERIES, 2),
    ):
        for name, draw in list(rules(shop, rng).items())[:some_rules]:
            asked = [subject | draw() for subject in subjects]
            rows.append({"ranking": route, "rule": name, **timed(snapshot, answer, kind, asked)})
            if name not in ("fields", "explain", "exact", "candidates: 1,000"):
                rows[-1]["recall"] = recall(snapshot, answer, kind, asked)
    asked = [{"user_id": key, "field": "category"} for key in users]
    rows.append(
        {
            "ranking": "features/recommend",
            **timed(snapshot, answers.recommend_features, RecommendFeaturesQuery, asked),
        }
    )
    asked = [{"feature": f"category:{name}"} for name in shop[0]["category"].drop_nulls().head(QUERIES)]
    rows.append(
        {
            "ranking": "features/similar",
            **timed(snapshot, answers.similar_features, SimilarFeaturesQuery, asked),
        }
    )
    return rows


def main() -> None:
    parser = report.options(__doc__, data=False)
    parser.add_argument("--items", type=int, default=2_000, help="size of the generated shop")
    options, tables = parser.parse_args(), {}
    answers.warm_up()
    generated = generated_shop(options.items, 10 * options.items)
    for name, shop in (("Generated", generated), ("Complete Journey", complete_journey())):
        tables[f"{name}, {len(shop[0]):,} items"] = measure(shop, trained_snapshot(shop, Settings()))
    report.publish(options.out, "rankings", tables)


if __name__ == "__main__":
    main()
