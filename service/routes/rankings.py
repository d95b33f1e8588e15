"""Rankings of items and of features. They touch no database."""

from functools import partial

from foldin.ranking import answers
from foldin.schemas.queries import (
    Ranking,
    RecommendFeaturesQuery,
    RecommendQuery,
    SimilarFeaturesQuery,
    SimilarQuery,
)
from foldin.service.http.access import Right
from foldin.service.http.routing import Routes
from foldin.service.service import Service


def _ranking(best: str, second: str) -> Ranking:
    items = [(best, 0.92), (second, 0.87)]
    return {
        "items": [{"id": id, "score": x} for id, x in items],
        "model_version": "3.1842",
        "source": "model",
    }


routes = Routes("rankings")
of_items = {"needs": Right.RANKINGS, "answer": _ranking("sku-7", "sku-3")}
of_features = partial(routes.get, needs=Right.RANKINGS, answer=_ranking("tags:summer", "tags:cotton"))


@routes.get("/recommend", example={"user_id": "u1", "n": 2}, **of_items)
@routes.post("/recommend", example={"user_id": "u1", "n": 2, "filter": {"price": {"$lt": 50}}}, **of_items)
async def recommend(service: Service, query: RecommendQuery) -> Ranking:
    """The best items for a user, a session or a stranger.

    An unknown user gets what is popular lately, with `"source": "popular"`.
    """
    return await service.rank(answers.recommend, query)


@routes.get("/similar", example={"item_id": "sku-1", "n": 2}, errors=(404,), **of_items)
@routes.post("/similar", example={"item": {"features": {"brand": "Acme"}}, "n": 2}, errors=(404,), **of_items)
async def similar(service: Service, query: SimilarQuery) -> Ranking:
    """The items most like a stored item, or like one that is only described.

    The query's own item is never among them.
    """
    return await service.rank(answers.similar, query)


@of_features("/features/similar", example={"feature": "tags:linen", "field": "tags"}, errors=(404,))
async def similar_features(service: Service, query: SimilarFeaturesQuery) -> Ranking:
    """The features most like one feature, such as related tags."""
    return await service.rank(answers.similar_features, query)


@of_features("/features/recommend", example={"user_id": "u1", "field": "tags"}, errors=(404,))
async def recommend_features(service: Service, query: RecommendFeaturesQuery) -> Ranking:
    """The features that a user likes, or that an item could be given."""
    return await service.rank(answers.recommend_features, query)
