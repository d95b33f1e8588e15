"""What the service calls. A ranking takes a snapshot and a validated query, and returns a plain dict."""

from typing import cast

from foldin.data.catalogue.language import Parser, clauses
from foldin.ranking.costs import is_slow
from foldin.ranking.features import recommend_features, similar_features
from foldin.ranking.ranker import Ranker
from foldin.ranking.rules.parsing import ItemFields
from foldin.ranking.warming import warm_up
from foldin.schemas.queries import (
    FeatureQuery,
    Filter,
    ItemQuery,
    Ranking,
    RecommendFeaturesQuery,
    SimilarFeaturesQuery,
)
from foldin.snapshot import Snapshot

__all__ = ["is_slow", "rank", "tested_fields", "warm_up"]


def rank(snapshot: Snapshot, query: ItemQuery | FeatureQuery) -> Ranking:
    """Answer any query. Its class says which ranking it asks for."""
    # `isinstance` takes a microsecond on a pydantic model of another class.
    if type(query) is SimilarFeaturesQuery:
        return similar_features(snapshot, query)
    if type(query) is RecommendFeaturesQuery:
        return recommend_features(snapshot, query)
    query = cast(ItemQuery, query)
    ranker = Ranker(snapshot, query)
    return ranker.answer(*ranker.page(query.offset, query.n))


def tested_fields(filter: Filter) -> set[str]:
    """Every field that a filter reads, also through `$item`. Raises InvalidInput for a malformed filter."""
    item_fields = ItemFields()
    return {clause.field for clause in clauses(Parser(item_fields).parse(filter))} | item_fields.names
