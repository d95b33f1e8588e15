"""What the service calls. A ranking takes a snapshot and a validated query, and returns a plain dict."""

from foldin.data.catalogue.language import Parser, clauses
from foldin.data.catalogue.selections import Selection, select
from foldin.errors import InvalidInput
from foldin.ranking.context import NO_CONTEXT, Context
from foldin.ranking.costs import is_slow
from foldin.ranking.features import recommend_features, similar_features
from foldin.ranking.items import recommend, similar
from foldin.ranking.rules import rules_of
from foldin.ranking.warming import warm_up
from foldin.schemas.queries import (
    FeatureQuery,
    Filter,
    ItemQuery,
    Ranking,
    RecommendFeaturesQuery,
    RecommendQuery,
    SimilarFeaturesQuery,
    SimilarQuery,
)
from foldin.snapshot import Snapshot

__all__ = [
    "NO_CONTEXT",
    "Context",
    "eligible",
    "is_slow",
    "rank",
    "recommend",
    "recommend_features",
    "similar",
    "similar_features",
    "tested_fields",
    "warm_up",
]


def rank(snapshot: Snapshot, query: ItemQuery | FeatureQuery, context: Context = NO_CONTEXT) -> Ranking:
    """Answer any query. Its class says which ranking it asks for."""
    match query:
        case RecommendQuery():
            return recommend(snapshot, query, context)
        case SimilarQuery():
            return similar(snapshot, query, context)
        case SimilarFeaturesQuery():
            return similar_features(snapshot, query)
        case RecommendFeaturesQuery():
            return recommend_features(snapshot, query)
    raise InvalidInput("this ranking is not available")


def eligible(snapshot: Snapshot, query: ItemQuery, context: Context = NO_CONTEXT) -> Selection:
    """The items that are available and pass both filters."""
    return select(snapshot.corpus, snapshot.catalogue, rules_of(query, context).filter)


def tested_fields(filter: Filter) -> set[str]:
    """Every field that a filter reads. Raises InvalidInput if the filter is malformed."""
    return {clause.field for clause in clauses(Parser().parse(filter))}
