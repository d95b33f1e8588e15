import json

import pytest

from tests.service.checks import problem, samples
from tests.waiting import wait_for

A_ONLY = {"category": "a"}


@pytest.fixture(scope="module")
def shop(shared):
    return shared.open_shop()


def spelt_for_get(query):
    def spelt(value):
        return json.dumps(value) if isinstance(value, dict | bool) else value

    return {
        name: ([spelt(member) for member in value] or "") if isinstance(value, list) else spelt(value)
        for name, value in query.items()
    }


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/recommend", {}),
        ("/recommend", {"user_id": "ua0", "n": 3, "offset": 2, "exact": True, "explain": True}),
        ("/recommend", {"item_ids": ["a1", "a 2+é&=%"], "exclude": ["a3"], "fields": ["category"]}),
        ("/recommend", {"user_id": "ua0", "exclude_seen": False, "n": 60}),
        ("/recommend", {"user_id": "ua0", "exclude_seen": ["purchase"], "n": 60}),
        ("/recommend", {"user": {"features": {"age": 30}}, "filter": A_ONLY, "max_per": {"category": 2}}),
        ("/recommend", {"boost": [{"filter": A_ONLY, "by": 9}, {"filter": {"id": "b1"}, "by": 99}]}),
        ("/recommend", {"candidates": []}),
        ("/similar", {"item_id": "a0", "candidates": ["a1", "b1", "007"]}),
        ("/similar", {"item": {"features": A_ONLY}}),
    ],
)
def test_a_get_answers_as_the_same_post_does(shop, path, query):
    assert shop.get(path, params=spelt_for_get(query)).json() == shop.store(path, query)


def test_boosts_may_come_as_one_array(shop):
    boost = [{"filter": {"id": "b1"}, "by": 1e6}]

    assert shop.get("/recommend", params={"boost": json.dumps(boost)}).json()["items"][0]["id"] == "b1"


def test_a_known_user_gets_the_model_and_a_stranger_what_is_popular(shop):
    known, stranger = (shop.get("/recommend", params={"user_id": id}).json() for id in ("ub0", "nobody"))

    assert (known["source"], stranger["source"]) == ("model", "popular")
    assert {item["id"][0] for item in known["items"]} == {"b"}
    assert known["model_version"] == shop.model()["version"]


def test_features_are_ranked(shop):
    liked = shop.get("/features/recommend", params={"user_id": "ub0", "field": "category"}).json()
    similar = shop.get("/features/similar", params={"feature": "category:a"}).json()

    assert liked["items"][0]["id"] == "category:b"
    assert [feature["id"] for feature in similar["items"]] == ["category:b"]


@pytest.mark.parametrize(
    ("url", "status", "field"),
    [
        ("/recommend?userid=ua0", 422, "userid"),
        ("/recommend?n=ten", 422, "n"),
        ("/recommend?n=1001", 422, "n"),
        ("/recommend?n=1&n=2", 422, "n"),
        ("/recommend?user_id=%FF", 422, "user_id"),
        ("/recommend?user_id=%00", 422, "user_id"),
        ("/recommend?filter={", 422, "filter"),
        ("/recommend?filter=7", 422, "filter"),
        ("/model?verbose=1", 422, "verbose"),
        ("/similar", 422, None),
        ("/similar?item_id=nothing", 404, "item_id"),
        ("/features/similar", 422, "feature"),
    ],
)
def test_a_bad_parameter_is_named(shop, url, status, field):
    problem(shop.get(url), status, field)


def test_every_unknown_field_is_named(shop):
    detail = problem(shop.post("/recommend", json={"userid": "u", "limit": 3}), 422)

    assert "userid" in detail
    assert "limit" in detail
    problem(shop.post("/recommend?n=3", json={}), 422, "n")


def test_a_long_list_of_candidates_is_ranked(shop):
    candidates = ["a1", "b1", *(f"unknown-{k}" for k in range(9_998))]

    assert shop.ranking(item_ids=["b0", "b2"], candidates=candidates) == ["b1", "a1"]


def test_the_sampled_recall_and_the_share_of_fallbacks_are_metrics(shop):
    before = samples(shop)
    shop.ranking(user_id="nobody")
    shop.ranking(user_id="ua0")
    wait_for(lambda: samples(shop)["foldin_index_recall_count"] > before["foldin_index_recall_count"])

    after = samples(shop)
    assert (
        after["foldin_index_recall_sum"] == after["foldin_index_recall_count"]
    )  # so small a shop is scanned
    assert after["foldin_rankings_total popular"] == before["foldin_rankings_total popular"] + 1
    assert after["foldin_rankings_total model"] == before["foldin_rankings_total model"] + 1
    assert 0 < after["foldin_model_age_seconds"] < 3_600


@pytest.mark.parametrize(("flag", "offered"), [("yes", []), ("On", []), ("no", ["seen"])])
def test_exclude_seen_in_a_get_is_spelt_as_other_flags_are(served, flag, offered):
    served.store("/interactions", {"user_id": "u", "item_id": "seen"})

    ranking = served.get("/recommend", params={"user_id": "u", "exclude_seen": flag}).json()

    assert [item["id"] for item in ranking["items"]] == offered
    assert "warnings" not in ranking
