"""`explain`: the real terms of each score, under names that the caller knows."""

from collections.abc import Callable

import numpy as np

from foldin import deadline
from foldin.arrays import Array
from foldin.data.corpus import Corpus
from foldin.model import Query
from foldin.model.explanation import OWN, VECTOR, Amounts, Breakdown, break_down
from foldin.schemas.queries import Contribution, Explanation

SHOWN = 5
# What the scorer counts beside an item's features. No feature has these names, because they have no colon.
OWN_PARTS = {OWN: "id", VECTOR: "vector"}


def _largest(found: Amounts, name: Callable[[int], str]) -> list[Contribution]:
    order = np.argsort(-found.amounts, kind="stable")
    shown = order[found.amounts[order] != 0][:SHOWN]
    return [{"id": name(found.rows.item(at)), "score": found.amounts.item(at)} for at in shown]


def _explanation(corpus: Corpus, parts: Breakdown) -> Explanation:
    match = parts.terms | {"embedding": parts.terms["embedding"] - parts.user_features}
    terms = {"match": sum(match.values()), "user_features": parts.user_features, "popularity": parts.bias}
    return {
        "terms": {name: amount for name, amount in terms.items() if amount},
        "match": {name: amount for name, amount in match.items() if amount},
        "features": _largest(parts.features, lambda at: OWN_PARTS.get(at) or corpus.feature_names[at]),
        "items": _largest(parts.items, corpus.item_ids.__getitem__),
    }


def explanations(query: Query, rows: Array) -> list[Explanation]:
    found = []
    for parts in break_down(query, rows):
        deadline.check()
        found.append(_explanation(query.corpus, parts))
    return found
