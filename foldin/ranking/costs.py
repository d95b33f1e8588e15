"""Which queries take long enough, about two milliseconds, to be worth a thread of their own.

A query is quick if it scores few items, reads few ids, and finds what its rules need in the caches.
"""

from typing import cast

import orjson

from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.catalogue import VARIANTS
from foldin.data.catalogue.columns import cached_column
from foldin.data.catalogue.language import clauses
from foldin.data.catalogue.selections import is_prepared
from foldin.ranking.rules.parsing import parse_rules
from foldin.ranking.subjects.windows import window_of
from foldin.schemas.queries import (
    ITEM_QUERIES,
    FeatureQuery,
    Filter,
    ItemQuery,
    PopularQuery,
    SimilarQuery,
    TrendingQuery,
    UserQuery,
)
from foldin.snapshot import Snapshot

FEW_ROWS = 25_000  # items that are scored or tested, or events of one user
FEW_IDS = 200  # in the query's lists and on its pages
FEW_RULES = 12  # clauses and caps, where a boost counts as three
FEW_BYTES = 500_000  # of the records that `fields` reads
SHORT_RECORD = 10_000  # bytes of an inline user or item
_ITEM_QUERIES = frozenset(ITEM_QUERIES.values())


def is_slow(snapshot: Snapshot, query: ItemQuery | FeatureQuery, filter: Filter | None = None) -> bool:
    """`filter` is the second one, as `Ranker` takes it."""
    corpus, kind = snapshot.corpus, type(query)
    items = len(corpus.eligible)
    if kind not in _ITEM_QUERIES:
        return len(corpus.features) + items > FEW_ROWS
    query = cast(ItemQuery, query)
    ids = query.offset + query.n + len(query.exclude or ()) + len(query.candidates or ()) // 4
    # Only some kinds of query have these, and `getattr` is slow on a pydantic model that lacks them.
    if record := vars(query).get("item") or vars(query).get("user"):
        ids += FEW_IDS * len(orjson.dumps(record)) // SHORT_RECORD
    if kind is not SimilarQuery:
        personal = cast(UserQuery, query)
        ids += len(personal.item_ids or ())
        if personal.user_id is not None and _has_long_history(snapshot, personal.user_id):
            return True
    if query.explain or ids * (1 + 3 * bool(query.diversity)) > FEW_IDS:
        return True
    if query.fields and query.n * snapshot.catalogue.longest_document > FEW_BYTES:
        return True
    has_rules = query.filter or filter or query.boost or query.max_per or snapshot.catalogue.variant_count
    if has_rules and _has_slow_rules(snapshot, query, filter):
        return True
    if kind is PopularQuery or kind is TrendingQuery:
        return not snapshot.windows.is_prepared(corpus, window_of(corpus, cast(PopularQuery, query)))
    return items > FEW_ROWS and query.candidates is None and (query.exact or not snapshot.indexes.dot)


def _has_long_history(snapshot: Snapshot, user_id: str) -> bool:
    corpus = snapshot.corpus
    if corpus.histories.longest <= FEW_ROWS or (user := corpus.user_row(user_id)) == MISSING:
        return False
    return bool(corpus.histories.stops.item(user) - corpus.histories.starts.item(user) > FEW_ROWS)


def _has_slow_rules(snapshot: Snapshot, query: ItemQuery, filter: Filter | None) -> bool:
    catalogue, rules = snapshot.catalogue, parse_rules(query, lambda _: [], filter)
    capped = [*(query.max_per or ()), *([VARIANTS] if catalogue.variant_count else ())]
    conditions = [rules.filter, *(condition for condition, _ in rules.boosts)]
    tests = [clause for condition in conditions for clause in clauses(condition)]
    listed = sum(len(clause.operand) for clause in tests if clause.operator == "$in")
    if len(tests) + len(capped) + 2 * len(rules.boosts) > FEW_RULES or listed > 4 * FEW_IDS:
        return True
    return len(catalogue) > FEW_ROWS and not (
        all(is_prepared(catalogue, condition) for condition in conditions)
        and all(cached_column(catalogue, name) for name in capped)
    )
