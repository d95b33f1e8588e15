"""What each item ranking scores by. The rules and the search are the same for all of them."""

from collections.abc import Callable
from typing import Any

from foldin.ranking.subjects import learned, shopping, windows
from foldin.ranking.subjects.subject import Notes, Subject
from foldin.schemas.queries import (
    AgainQuery,
    ItemQuery,
    PopularQuery,
    RecommendQuery,
    SimilarQuery,
    TogetherQuery,
    TrendingQuery,
)
from foldin.snapshot import Snapshot

SUBJECTS: dict[type[ItemQuery], Callable[[Snapshot, Any, Notes], Subject]] = {
    RecommendQuery: learned.recommend,
    SimilarQuery: learned.similar,
    TogetherQuery: shopping.together,
    AgainQuery: shopping.again,
    PopularQuery: windows.popular,
    TrendingQuery: windows.popular,
}
