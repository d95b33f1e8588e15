import subprocess
import sys

import pytest
from pydantic import ValidationError

from foldin.data.changes import DeleteItems, PutItems
from foldin.errors import InvalidInput, NotFound, TooLarge
from foldin.ranking.answers import is_slow
from foldin.schemas.queries import RecommendQuery, SimilarQuery
from foldin.schemas.records import causes
from foldin.snapshot import Snapshot
from tests.ranking.shops import apply, ask, ids, interactions, untrained


def scores(ranking):
    return {item["id"]: item["score"] for item in ranking["items"]}


def test_an_empty_catalogue_ranks_nothing_and_then_its_one_item():
    snapshot = Snapshot.empty()
    assert ask(snapshot, user_id="u") == {"items": [], "model_version": "0.0", "source": "popular"}

    assert ids(ask(apply(snapshot, PutItems([{"id": "a"}])), user_id="u")) == ["a"]


def test_a_known_user_gets_their_kind_and_a_stranger_what_is_popular(shop):
    apply(shop, interactions([(f"fan{k}", "b7") for k in range(60)], start=1_700_001_000))

    known, stranger = ask(shop, user_id="ua0"), ask(shop, user_id="nobody")

    assert (known["source"], {key[0] for key in ids(known)}) == ("model", {"a"})
    assert (stranger["source"], ids(stranger)[0]) == ("popular", "b7")


def test_an_unavailable_and_a_deleted_item_leave_an_answer_that_is_still_full(shop):
    first, second = ids(ask(shop, user_id="ua0", n=2))

    apply(shop, PutItems([{"id": first, "available": False}]), DeleteItems([second]))

    after = ids(ask(shop, user_id="ua0"))
    assert len(after) == 10
    assert not {first, second} & set(after)
    assert len(ids(ask(shop, item_id=first))) == 10
    with pytest.raises(NotFound, match="is unknown"):
        ask(shop, item_id=second)


def test_excluding_the_top_20_gives_the_next_10_and_a_filter_that_3_match_gives_3(shop):
    best = ids(ask(shop, item_id="a0", n=30))

    assert ids(ask(shop, item_id="a0", exclude=best[:20])) == best[20:]
    assert len(ids(ask(shop, item_id="a0", filter={"place": {"$gte": 57}}))) == 3


@pytest.mark.parametrize(
    ("exclude_seen", "offered"),
    [
        (True, "shown"),
        (False, "shown viewed bought forgiven"),
        (["Purchase"], "shown viewed forgiven"),
        (["impression"], "viewed bought forgiven"),
    ],
)
def test_exclude_seen_goes_by_type_and_never_lets_a_disliked_item_back(exclude_seen, offered):
    events = {
        "shown": "impression",
        "viewed": "view",
        "bought": "purchase",
        "forgiven": "dislike",
        "hated": "like",
    }
    history = [("u", *event) for event in [*events.items(), ("forgiven", "like"), ("hated", "dislike")]]
    snapshot = untrained([{"id": key} for key in events], history)

    assert set(ids(ask(snapshot, user_id="u", exclude_seen=exclude_seen))) == set(offered.split())


def test_unknown_ids_in_lists_are_named_once_and_empty_candidates_rank_nothing(shop):
    ranking = ask(shop, item_ids=["a0", "x"], exclude=["y", "x"], candidates=["a0", "b1", "z", "a1", "a1"])

    assert ids(ranking) == ["a1", "b1"]
    assert ranking["skipped"] == ["x", "y", "z"]
    assert ask(shop, user_id="ua0", candidates=[])["items"] == []


@pytest.mark.parametrize("subject", [{"user_id": "ua0"}, {"item_id": "a0"}, {"user_id": "stranger"}])
def test_a_boost_above_one_lifts_every_score_and_one_below_lowers_it(shop, subject):
    apply(shop, PutItems([{"id": "blank"}]))
    plain, lifted, lowered = (
        scores(ask(shop, **subject, n=100, boost=[{"filter": {}, "by": by}])) for by in (1, 2, 0.5)
    )

    assert min(plain.values()) <= 0 < max(plain.values())
    assert all(lowered[key] < plain[key] < lifted[key] for key in plain)


@pytest.mark.parametrize("at_once", [2, 1_024])
def test_max_per_counts_each_member_of_a_list_and_leaves_items_without_the_field_alone(monkeypatch, at_once):
    monkeypatch.setattr("foldin.ranking.rules.caps.ROWS_AT_ONCE", at_once)
    tags = {"a": ["x", "y"], "b": ["y"], "c": [], "d": ["z", "z"], "e": None, "f": ["z", "w"], "g": "w"}
    events = [(f"u{k}", key) for place, key in enumerate(tags) for k in range(20 - 2 * place)]
    snapshot = untrained([{"id": key, "features": {"tags": held}} for key, held in tags.items()], events)

    assert ids(ask(snapshot, max_per={"tags": 1})) == list("acdeg")
    assert ids(ask(snapshot, max_per={"tags": 1}, offset=3)) == list("eg")


def test_ties_break_the_same_way_whatever_order_the_items_arrived_in():
    items = [{"id": f"i{k}"} for k in range(50)]

    assert ids(ask(untrained(items))) == ids(ask(untrained(items[::-1])))


def test_fields_come_with_each_item(shop):
    (item,) = ask(shop, candidates=["b0"], fields=["place", "category", "text"])["items"]

    assert item["fields"] == {"place": 1, "category": "b", "text": "Sort bbb"}


def test_a_field_that_no_item_has_is_named_in_the_answer(shop):
    misspelt = {"filter": {"colour": {"$ne": "red"}}, "max_per": {"make": 1}, "fields": ["link", "place"]}

    ranking = ask(shop, **misspelt, boost=[{"filter": {"sale": True}, "by": 2}])

    assert [warning.split('"')[1] for warning in ranking["warnings"]] == ["colour", "sale", "make", "link"]
    assert "warnings" not in ask(shop, filter={"category": "c", "id": "a0"}, fields=["*"])


def test_a_misspelt_type_in_exclude_seen_is_named_in_the_answer(shop):
    (warning,) = ask(shop, user_id="ua0", exclude_seen=["View", "purchase", "bought"])["warnings"]

    assert '"bought"' in warning


def test_an_inline_vector_of_another_length_is_refused_and_not_ignored():
    snapshot = untrained([{"id": "east", "vector": [1.0, 0.0]}, {"id": "north", "vector": [0.0, 1.0]}])

    assert ids(ask(snapshot, item={"vector": [0.1, 1.0]})) == ["north", "east"]
    with pytest.raises(InvalidInput, match="has 3 numbers") as refusal:
        ask(snapshot, item={"vector": [0.1, 1.0, 0.0]})
    assert refusal.value.field == "item.vector"


def test_an_inline_item_is_not_stored_and_is_not_its_own_neighbour(shop):
    ranking = ask(shop, item={"id": "b3", "features": {"category": "b"}}, n=29)

    assert set(ids(ranking)) == {f"b{k}" for k in range(30)} - {"b3"}
    assert len(shop.corpus.items) == 60


@pytest.mark.parametrize("subject", [{"item_ids": ["a0", "a1"]}, {"item_id": "a0"}, {}])
def test_the_terms_of_an_explanation_add_up_to_the_score(shop, subject):
    ranking = ask(shop, **subject, explain=True, boost=[{"filter": {"brand": "brand1"}, "by": 2}])

    for item in ranking["items"]:
        assert sum(item["explanation"]["terms"].values()) == pytest.approx(item["score"], abs=1e-5)
    assert any("boost" in item["explanation"]["terms"] for item in ranking["items"])


def test_an_explanation_names_the_past_item_and_the_feature_that_led_there(shop):
    apply(shop, PutItems([{"id": "new", "features": {"category": "a"}}]))

    (item,) = ask(shop, item_ids=["a0", "b0"], candidates=["new"], explain=True)["items"]

    assert item["explanation"]["items"][0]["id"] == "a0"
    assert "category:a" in [feature["id"] for feature in item["explanation"]["features"]]


def test_a_bad_filter_in_a_boost_is_refused_by_its_place(shop):
    with pytest.raises(InvalidInput) as refusal:
        ask(shop, boost=[{"filter": {}, "by": 2}, {"filter": {"a": {"$near": 1}}, "by": 2}])

    assert refusal.value.field == "boost[1].filter.a.$near"


@pytest.mark.parametrize(
    ("kind", "query", "place", "cause"),
    [
        (RecommendQuery, {"n": 1_001}, "n", "less than or equal to 1000"),
        (RecommendQuery, {"n": True}, "n", "must be a number"),
        (RecommendQuery, {"n": 2, "offset": 9_999}, "", "offset + n is 10,001"),
        (RecommendQuery, {"limit": 5}, "limit", "not a known field"),
        (RecommendQuery, {"exclude_seen": "purchase"}, "exclude_seen", "a list of interaction types"),
        (RecommendQuery, {"exclude_seen": [""]}, "exclude_seen[0]", "must not be empty"),
        (RecommendQuery, {"max_per": {"brand": 0}}, "max_per.brand", "greater than or equal to 1"),
        (RecommendQuery, {"boost": [{"filter": {}, "by": 0}]}, "boost[0].by", "greater than"),
        (SimilarQuery, {}, "", "either item_id or item"),
    ],
)
def test_a_bad_query_is_refused_with_its_place_and_cause(kind, query, place, cause):
    with pytest.raises(ValidationError) as refusal:
        kind(**query)

    ((found_place, found_cause),) = causes(refusal.value)
    assert found_place == place
    assert cause in found_cause


def test_only_costly_queries_count_as_slow(shop):
    assert not is_slow(shop, RecommendQuery(user_id="ua0", filter={"category": "a"}, max_per={"brand": 2}))
    assert is_slow(shop, RecommendQuery(n=1_000))
    assert is_slow(shop, SimilarQuery(item_id="a0", candidates=["a1"] * 5_000))


def test_only_the_first_query_with_a_cap_is_slow_in_a_large_catalogue(monkeypatch):
    monkeypatch.setattr("foldin.ranking.costs.FEW_ROWS", 10)
    snapshot = untrained([{"id": f"i{k}", "attributes": {"brand": k}} for k in range(50)])
    query = {"candidates": ["i1", "i2"], "n": 1, "max_per": {"brand": 2}}

    assert is_slow(snapshot, RecommendQuery(**query))
    ask(snapshot, **query)
    assert not is_slow(snapshot, RecommendQuery(**query))


def test_long_fields_are_slow_and_are_refused_once_they_pass_the_limit_on_an_answer(monkeypatch):
    monkeypatch.setattr("foldin.limits.ANSWER_BYTES", 300_000)
    snapshot = untrained([{"id": f"i{k}", "attributes": {"body": "x" * 90_000, "k": k}} for k in range(10)])

    assert is_slow(snapshot, RecommendQuery(fields=["k"]))
    assert len(ask(snapshot, fields=["k"])["items"]) == 10
    for fields in (["*"], ["body"]):
        with pytest.raises(TooLarge, match="fewer items or fields"):
            ask(snapshot, fields=fields)


def test_queries_import_without_numba():
    check = "import sys, foldin.schemas.queries; sys.exit('numba' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
