"""Faults that users of other recommenders have reported. Those about files are in tests/files."""

import math

import pytest

from tests.service.checks import JSON, problem
from tests.serving import serving
from tests.shop import shop_interactions, shop_items

USERS = sorted({event["user_id"] for event in shop_interactions()})


def scores_are_finite(served, user_id, item_id):
    rankings = (
        served.store("/recommend", {"user_id": user_id}),
        served.store("/similar", {"item_id": item_id}),
    )
    return all(math.isfinite(item["score"]) for ranking in rankings for item in ranking["items"])


def test_a_huge_weight_is_refused_and_the_largest_allowed_leaves_scores_finite(settings):
    """lyst/lightfm 339"""
    event = '{"user_id": "ua0", "item_id": "a0", "weight": %s}'
    with serving(settings) as served:
        served.open_shop()
        for weight in ("1e30", "NaN"):
            problem(served.post("/interactions", content=event % weight, headers=JSON), 422, "weight")
        for _ in range(5):
            served.post("/interactions", content=event % "1e6", headers=JSON).raise_for_status()
        served.train()
        assert scores_are_finite(served, "ua0", "a0")

    with serving(settings) as served:
        assert scores_are_finite(served, "ua0", "a0")
        assert len(served.ranking(user_id="ua0")) == 10


def test_one_event_with_no_features_trains(served):
    """lyst/lightfm 432"""
    served.store("/users", {"id": "u"})
    served.store("/items", {"id": "i"})
    served.store("/interactions", {"user_id": "u", "item_id": "i"})

    served.train()

    (item,) = served.store("/recommend", {"user_id": "u", "exclude_seen": False})["items"]
    assert math.isfinite(item["score"])
    assert served.model()["generation"]
    assert served.model()["error"] is None


def test_best_sellers_do_not_drown_a_visitors_clicks(served):
    """lyst/lightfm 664"""
    served.open_shop(train=False)
    served.store("/items", [{"id": f"hit{k}"} for k in range(3)])
    served.store("/interactions", [{"user_id": u, "item_id": f"hit{k}"} for u in USERS for k in range(3)])
    served.train()

    served.store("/interactions", [{"user_id": "visitor", "item_id": id} for id in ("a0", "a1")])

    for visit in ({"user_id": "visitor"}, {"item_ids": ["a0", "a1"]}):
        assert sum(id.startswith("a") for id in served.ranking(**visit)) >= 7


def test_metadata_added_later_makes_known_users_results_no_worse(served):
    """lyst/lightfm 551"""

    def hits():
        return sum(id[0] == user[1] for user in USERS for id in served.ranking(user_id=user))

    served.store("/items", [{"id": item["id"]} for item in shop_items()])
    served.store("/interactions", shop_interactions())
    served.train()
    with_ids_alone = hits()
    assert with_ids_alone > 300

    noisy = shop_items()
    for k, item in enumerate(noisy):
        item["features"]["tags"] = [f"t{(k // 2 + step) % 7}" for step in range(3)]
    served.store("/items", noisy)

    assert hits() >= with_ids_alone
    served.train()
    assert hits() >= with_ids_alone


def test_of_one_id_twice_the_last_item_wins_and_an_event_counts_once(served):
    """gorse-io/gorse 425"""
    event = {"user_id": "u", "item_id": "i", "id": "e"}

    for expected in ({"accepted": 1, "duplicates": 1}, {"accepted": 0, "duplicates": 2}):
        served.store("/items", [{"id": "i", "text": "first"}, {"id": "i", "text": "last"}])
        assert served.store("/interactions", [event, event]) == expected

    assert served.get("/items/i").json()["text"] == "last"
    assert (served.model()["items"], served.model()["interactions"]) == (1, 1)


def test_an_empty_database_is_healthy_and_then_ranks_its_one_item(served):
    """gorse-io/gorse 483"""
    assert served.get("/healthz").is_success
    assert served.model()["state"] == "idle"
    assert served.ranking(user_id="u") == []

    served.store("/items", {"id": "only"})

    assert served.ranking(user_id="u") == ["only"]


@pytest.fixture(scope="module")
def shop(shared):
    return shared.open_shop()


def test_an_item_with_a_brand_never_seen_is_ranked_at_once(shop):
    """lyst/lightfm 194, gorse-io/gorse 613"""
    shop.store("/items", {"id": "a-new", "features": {"category": "a", "brand": "never seen"}})

    assert {id[0] for id in shop.ranking("/similar", item_id="a-new")} == {"a"}
    assert "a-new" in shop.ranking(user_id="ua0", n=19)  # the a items that this user has not seen


def test_unavailable_and_deleted_items_leave_an_answer_that_is_still_full(shop):
    """gorse-io/gorse 764"""
    first, second, *_ = shop.ranking(user_id="ub0")

    shop.patch(f"/items/{first}", json={"available": False})
    shop.delete(f"/items/{second}")

    after = shop.ranking(user_id="ub0")
    assert len(after) == 10
    assert not {first, second} & set(after)


def test_exclusions_and_filters_apply_before_the_cut(shop):
    """benfred/implicit 198, 736"""
    best = shop.ranking(user_id="ua1", n=30)
    shop.store("/items", [{"id": f"rare{k}", "attributes": {"rare": True}} for k in range(3)])

    rest = shop.ranking(user_id="ua1", exclude=best[:20])

    assert len(rest) == 10
    assert not set(rest) & set(best[:20])
    assert sorted(shop.ranking(user_id="ua1", filter={"rare": True})) == ["rare0", "rare1", "rare2"]
