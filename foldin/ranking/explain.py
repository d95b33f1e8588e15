"""`explain`: the real terms of each score, under names that the caller knows."""

from collections.abc import Callable

import numpy as np

from foldin import deadline
from foldin.arrays import Array
from foldin.model import Query
from foldin.model.explanation import OWN, VECTOR, Amounts, break_down
from foldin.schemas.queries import Contribution, Explanation
from foldin.snapshot import Snapshot

SHOWN = 5
# What the scorer counts beside an item's features. No feature has these names, because they have no colon.
OWN_PARTS = {OWN: "id", VECTOR: "vector"}


def _largest(found: Amounts, name: Callable[[int], str]) -> list[Contribution]:
    order = np.argsort(-found.amounts, kind="stable")
    shown = order[found.amounts[order] != 0][:SHOWN]
    return [{"id": name(found.rows.item(at)), "score": found.amounts.item(at)} for at in shown]


def explanations(snapshot: Snapshot, subject: Query | None, rows: Array, scores: Array) -> list[Explanation]:
    """`scores` are those returned, so with any boost."""
    corpus = snapshot.corpus
    plain = snapshot.scorer.popularity[rows] if subject is None else subject.score(rows)
    found: list[Explanation] = []
    breakdowns = subject and break_down(subject, rows)
    for score, unboosted in zip(scores.tolist(), plain.tolist(), strict=True):
        deadline.check()
        explanation: Explanation = {"terms": {"popularity": unboosted}, "features": [], "items": []}
        if breakdowns:
            parts = next(breakdowns)
            terms = {
                "match": unboosted - parts.bias - parts.user_features,
                "user_features": parts.user_features,
                "popularity": parts.bias,
            }
            explanation = {
                "terms": {name: amount for name, amount in terms.items() if amount},
                "features": _largest(
                    parts.features, lambda at: OWN_PARTS.get(at) or corpus.feature_names[at]
                ),
                "items": _largest(parts.items, corpus.item_ids.__getitem__),
            }
        if score != unboosted:
            explanation["terms"]["boost"] = score - unboosted
        found.append(explanation)
    return found
