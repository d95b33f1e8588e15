"""What the service calls: each ranking takes a snapshot and a validated query, and returns a plain dict."""

from foldin.ranking.costs import is_slow
from foldin.ranking.features import recommend_features, similar_features
from foldin.ranking.items import recommend, similar
from foldin.ranking.warming import warm_up

__all__ = ["is_slow", "recommend", "recommend_features", "similar", "similar_features", "warm_up"]
