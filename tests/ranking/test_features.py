import pytest

from foldin.arrays.keys import USERS
from foldin.data.changes import PutItems, PutUsers
from foldin.errors import NotFound
from foldin.ranking.answers import rank
from foldin.schemas.queries import RecommendFeaturesQuery, SimilarFeaturesQuery
from tests.ranking.shops import apply, copied, ids, trained, untrained
from tests.shop import shop_interactions, shop_items


@pytest.fixture(scope="module")
def tagged():
    """Each item has one of its category's three tags, such as `a1`."""
    items = [
        {"id": item["id"], "features": item["features"] | {"tags": [f"{item['id'][0]}{k // 2 % 3}"]}}
        for k, item in enumerate(shop_items())
    ]
    return trained(items, [(event["user_id"], event["item_id"]) for event in shop_interactions()])


def similar(snapshot, **query):
    return rank(snapshot, SimilarFeaturesQuery(**query))


def suggested(snapshot, **query):
    return rank(snapshot, RecommendFeaturesQuery(**query))


def test_tags_that_the_same_people_like_are_similar(tagged):
    assert set(ids(similar(tagged, feature="tags:a0", field="tags", n=2))) == {"tags:a1", "tags:a2"}
    assert set(ids(similar(tagged, feature="tags:a0", n=3))) == {"tags:a1", "tags:a2", "category:a"}


def test_a_user_is_offered_their_own_category_first(tagged):
    assert ids(suggested(tagged, user_id="ub3", field="category")) == ["category:b", "category:a"]


def test_an_item_is_offered_the_tags_that_it_lacks(tagged):
    assert set(ids(suggested(tagged, item_id="b0", field="tags", n=2))) == {"tags:b1", "tags:b2"}


def test_a_stranger_is_offered_the_commonest_features_of_that_field_alone():
    snapshot = untrained(
        [{"id": "1", "features": {"tag": ["x", "y"], "tags": "z"}}, {"id": "2", "features": {"tag": "y"}}]
    )

    ranking = suggested(snapshot, user_id="nobody", field="tag")

    assert (ids(ranking), ranking["source"]) == (["tag:y", "tag:x"], "popular")


def test_the_features_of_users_and_those_that_no_item_has_now_are_never_offered(tagged):
    snapshot = copied(tagged)
    apply(snapshot, PutUsers(USERS.keys(["ua0"]), [{"id": "ua0", "features": {"town": "Leeds"}}]))
    apply(snapshot, PutItems([{"id": "c", "features": {"tags": "gone"}}]), PutItems([{"id": "c"}]))

    assert len(ids(suggested(snapshot, user_id="ua0", n=100))) == 8
    with pytest.raises(NotFound, match="no item has the feature"):
        similar(snapshot, feature="tags:gone")


def test_an_unknown_field_is_named_in_the_answer(tagged):
    ranking = similar(tagged, feature="tags:a0", field="genre")

    assert ranking["items"] == []
    assert '"genre"' in ranking["warnings"][0]


def test_an_item_is_offered_no_second_value_of_a_field_that_items_have_one_of():
    items = [
        {"id": k, "features": {"brand": f"b{k % 3}", "price": 3**k, "tags": [f"t{k % 4}", f"t{k % 5}"]}}
        for k in range(12)
    ]
    snapshot = untrained(
        [item | {"id": str(item["id"])} for item in items] + [{"id": "x", "features": {"price": 1}}]
    )

    assert {name.split(":")[0] for name in ids(suggested(snapshot, item_id="0", n=50))} == {"tags"}
    assert ids(suggested(snapshot, item_id="x", field="brand"))[0] == "brand:b0"
