"""Rankings of items and of features. They touch no database."""

from typing import Annotated

from fastapi import Query

from foldin.schemas.placements import PlacementRanking
from foldin.schemas.queries import (
    AgainQuery,
    PopularQuery,
    Ranking,
    RecommendFeaturesQuery,
    RecommendQuery,
    SimilarFeaturesQuery,
    SimilarQuery,
    TogetherQuery,
    TrendingQuery,
)
from foldin.service.browsers.visitors import VisitorQuery, check_unmerged, identify
from foldin.service.http.access import Key, Permission
from foldin.service.http.openapi import documented
from foldin.service.routes.routing import CurrentCaller, CurrentService, Router


def _ranking(best: str, second: str) -> Ranking:
    items = [(best, 0.92), (second, 0.87)]
    return {
        "items": [{"id": id, "score": x} for id, x in items],
        "model_version": "3.1842",
        "source": "model",
    }


ITEMS, TAGS = _ranking("sku-7", "sku-3"), _ranking("tags:summer", "tags:cotton")
of_items = Router("rankings", Permission.RANKINGS, fast=True)
of_placements = Router("placements", Permission.PLACEMENTS, fast=True)
PLACES_PER_REQUEST = 100  # Under the rate limit, a deep ranking counts as one more request for each of these.
of_features = Router("rankings", Permission.RANKINGS)


@of_items.get_or_post("/recommend", openapi_extra=documented({"user_id": "u1", "n": 2}, ITEMS))
async def recommend(service: CurrentService, query: RecommendQuery) -> Ranking:
    """The best items for a user, a session or a stranger.

    An unknown user gets what is popular lately, with `"source": "popular"`.
    """
    return await service.rank(query)


@of_items.get_or_post("/similar", openapi_extra=documented({"item_id": "sku-1", "n": 2}, ITEMS, [404]))
async def similar(service: CurrentService, query: SimilarQuery) -> Ranking:
    """The items most like a stored item, or like one that is only described.

    The query's own item is never among them.
    """
    return await service.rank(query)


@of_items.get_or_post("/together", openapi_extra=documented({"item_ids": ["sku-1"], "n": 2}, ITEMS))
async def together(service: CurrentService, query: TogetherQuery) -> Ranking:
    """What is bought with these items in particular, rather than with everything."""
    return await service.rank(query)


@of_items.get_or_post("/again", openapi_extra=documented({"user_id": "u1", "n": 2}, ITEMS))
async def again(service: CurrentService, query: AgainQuery) -> Ranking:
    """The items that a user has had, by how likely they are to want each now."""
    return await service.rank(query)


@of_items.get_or_post("/popular", openapi_extra=documented({"days": 7, "n": 2}, ITEMS))
async def popular(service: CurrentService, query: PopularQuery) -> Ranking:
    """The items with the most users in a window of time."""
    return await service.rank(query)


@of_items.get_or_post("/trending", openapi_extra=documented({"days": 7, "n": 2}, ITEMS))
async def trending(service: CurrentService, query: TrendingQuery) -> Ranking:
    """The items whose users in a window of time have risen most over the windows before it."""
    return await service.rank(query)


@of_placements.get_or_post(
    "/placements/{name}/ranking",
    openapi_extra=documented(
        {"user_id": "u1"}, {**ITEMS, "ranking_id": "5f1c09a2be71d3c4", "variant": "control"}
    ),
)
async def placement_ranking(
    service: CurrentService, caller: CurrentCaller, name: str, query: VisitorQuery
) -> PlacementRanking:
    """A placement's answer, which is logged and counts as shown.

    Send its `ranking_id` with the interactions that it leads to.
    The public key names its user by `anonymous_id` or `user_token`.
    """
    public = caller.key is Key.PUBLIC
    if public:
        service.access.rates.spend(caller.client, (query.offset + (query.n or 0)) // PLACES_PER_REQUEST)
    unproven = identify(query, public, service.settings.token_secret) and public
    if unproven:
        check_unmerged(service.live.snapshot.corpus, query)
    ranking = await service.placements.rank(name, query, public=public)
    if unproven:  # A merge may have been applied while a slow ranking waited.
        check_unmerged(service.live.snapshot.corpus, query)
    service.metrics.rankings[ranking["source"]].inc()
    return ranking


@of_features.get(
    "/features/similar", openapi_extra=documented({"feature": "tags:linen", "field": "tags"}, TAGS, [404])
)
async def similar_features(
    service: CurrentService, query: Annotated[SimilarFeaturesQuery, Query()]
) -> Ranking:
    """The features most like one feature, such as related tags."""
    return await service.rank(query)


@of_features.get(
    "/features/recommend", openapi_extra=documented({"user_id": "u1", "field": "tags"}, TAGS, [404])
)
async def recommend_features(
    service: CurrentService, query: Annotated[RecommendFeaturesQuery, Query()]
) -> Ranking:
    """The features that a user likes, or that an item could be given."""
    return await service.rank(query)
