"""`explain`: the real terms of each score, under names that the caller knows."""

import heapq
from collections.abc import Callable, Mapping

from foldin.arrays import Array
from foldin.model import OWN, VECTOR, Query
from foldin.schemas.queries import Contribution, Explanation
from foldin.snapshot import Snapshot

SHOWN = 5
# What the scorer counts beside an item's features. No feature has these names: they have no colon.
OWN_PARTS = {OWN: "id", VECTOR: "vector"}


def _largest(amounts: Mapping[int, float], name: Callable[[int], str]) -> list[Contribution]:
    rows = heapq.nlargest(SHOWN, (row for row in amounts if amounts[row]), key=amounts.__getitem__)
    return [{"id": name(row), "score": amounts[row]} for row in rows]


def explanations(snapshot: Snapshot, subject: Query | None, rows: Array, scores: Array) -> list[Explanation]:
    """`scores` are those returned, so with any boost."""
    corpus = snapshot.corpus
    plain = snapshot.scorer.popularity[rows] if subject is None else subject.score(rows)
    found: list[Explanation] = []
    for row, score, unboosted in zip(rows.tolist(), scores.tolist(), plain.tolist(), strict=True):
        explanation: Explanation = {"terms": {"popularity": unboosted}, "features": [], "items": []}
        if subject is not None:
            terms = subject.explain(row)
            metadata = sum(terms.user_features.values())
            parts = {
                "match": unboosted - terms.base - metadata,
                "user_features": metadata,
                "popularity": terms.base,
            }
            explanation = {
                "terms": {name: amount for name, amount in parts.items() if amount},
                "features": _largest(
                    terms.features, lambda at: OWN_PARTS.get(at) or corpus.feature_names[at]
                ),
                "items": _largest(terms.items, corpus.item_ids.__getitem__),
            }
        if score != unboosted:
            explanation["terms"]["boost"] = score - unboosted
        found.append(explanation)
    return found
