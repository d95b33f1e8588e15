"""Tasks that ask what a user will like, whatever the order: known users, new items, both, and visitors."""

import numpy as np
import pandas as pd

from benchmarks.relevance.tasks import Case, Query, Task, sample
from benchmarks.shops import Shop

MOST_QUERIES = 1_500
VISITOR_ITEMS = 3


def hold_out(shop: Shop) -> Task:
    """Hold back a fifth of the items, a tenth of the users, and the latest (or a random) fifth of events."""
    rng = np.random.default_rng(0)
    events = shop.likes.to_pandas().rename(columns={"seconds": "timestamp"}).sample(frac=1, random_state=0)
    if timed := "timestamp" in events:
        events = events.sort_values("timestamp", kind="stable")
    events = events.reset_index(drop=True)
    batches: dict[str, list] = {"old": [], "new": []}
    for item in shop.items:
        batch = "new" if rng.random() < 0.2 else "old"
        batches[batch].append(item | {"attributes": {"batch": batch}})
    new = events.item_id.isin({item["id"] for item in batches["new"]})
    visitor = events.user_id.isin({user for user in sorted(set(events.user_id)) if rng.random() < 0.1})
    late = pd.Series(events.index >= 0.8 * len(events))
    train, upcoming = events[~new & ~visitor & ~late], late if timed else True

    def of_known_users(rows: pd.DataFrame) -> list[Query]:
        liked = rows[rows.user_id.isin(set(train.user_id))].groupby("user_id").item_id.agg(list)
        return [Query(user, [], dict.fromkeys(items, 1)) for user, items in liked.items()]

    def case(queries: list[Query], batch: str | None) -> Case:
        return Case(sample(queries, MOST_QUERIES, rng), rules={"filter": {"batch": batch}} if batch else {})

    visits = events[visitor & ~new & upcoming].groupby("user_id").item_id.agg(list)
    visitors = [Query(None, seen[:VISITOR_ITEMS], dict.fromkeys(seen[VISITOR_ITEMS:], 1)) for seen in visits]
    cases = {
        "known users": case(of_known_users(events[late & ~new]), "old"),
        "new items": case(of_known_users(events[new & upcoming]), "new"),
        "mixed": case(of_known_users(events[late]), None),
        "visitors": case([query for query in visitors if query.gains], "old"),
    }
    return Task(batches["old"], train, cases, batches["new"])
