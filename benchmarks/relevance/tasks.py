"""What a recommender may learn from, what it is then asked, and how its answers are scored."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from foldin.schemas.records import Record

N = 10


@dataclass
class Query:
    user: str | None
    items: list[str]  # sent as `item_ids`
    gains: dict[str, float]  # of each relevant item

    def body(self) -> dict[str, Any]:
        return {name: value for name, value in (("user_id", self.user), ("item_ids", self.items)) if value}


@dataclass
class Case:
    queries: list[Query]
    route: str = "/recommend"
    rules: dict[str, Any] = field(default_factory=dict)  # sent with each query

    def ndcg(self, rankings: list[list[str]]) -> float:
        def dcg(gains: list[float]) -> float:
            return sum(gain / np.log2(rank + 2) for rank, gain in enumerate(gains[:N]))

        scores = [
            dcg([query.gains.get(item, 0) for item in ranking])
            / dcg(sorted(query.gains.values(), reverse=True))
            for ranking, query in zip(rankings, self.queries, strict=True)
        ]
        return float(np.mean(scores))


@dataclass
class Task:
    items: list[Record]
    train: pd.DataFrame  # interactions, oldest first
    cases: dict[str, Case]
    new_items: list[Record] = field(default_factory=list)  # posted only after training


def sample(queries: list[Query], most: int, rng: np.random.Generator) -> list[Query]:
    return [queries[at] for at in rng.permutation(len(queries))[:most]]
