import numpy as np
import pytest

from foldin.data.changes import PutItems
from foldin.deadline import Deadline, Interrupted
from foldin.errors import InvalidInput
from foldin.ranking.answers import tested_fields as fields_read_by
from foldin.ranking.ranker import Ranker
from tests.ranking.shops import apply, ask, ids, interactions, query_of, untrained

DAY, LATER = 86_400, 1_700_100_000


@pytest.fixture
def wardrobe():
    """The items are listed from the most popular down."""
    items = [
        {
            "id": "coat-s",
            "group": "coat",
            "features": {"brand": "Ibex", "price": 90, "tags": ["wool", "warm"]},
        },
        {"id": "coat-m", "group": "coat", "features": {"brand": "Ibex", "price": 90}},
        {"id": "hat", "features": {"brand": "Ibex", "price": 20, "tags": ["wool"]}},
        {"id": "sock-s", "group": "sock", "features": {"brand": "Tern", "price": 5}},
        {"id": "sock-m", "group": "sock", "features": {"brand": "Tern", "price": 6, "tags": ["warm"]}},
        {"id": "belt", "features": {"price": 30}},
    ]
    return untrained(items, [(f"u{k}", item["id"]) for at, item in enumerate(items) for k in range(9 - at)])


def test_a_ranking_has_the_best_variant_that_passes_and_none_of_its_own_group(wardrobe):
    assert ids(ask(wardrobe)) == ["coat-s", "hat", "sock-s", "belt"]
    assert ids(ask(wardrobe, offset=1, n=2)) == ["hat", "sock-s"]
    assert ids(ask(wardrobe, filter={"tags": "warm"})) == ["coat-s", "sock-m"]
    for about in ({"item_id": "coat-m"}, {"item_ids": ["coat-m"]}, {"item": {"group": "coat"}}):
        assert {key.split("-")[0] for key in ids(ask(wardrobe, **about))} == {"hat", "sock", "belt"}


def test_a_group_can_be_filtered_on_returned_and_left(wardrobe):
    (item,) = ask(wardrobe, filter={"group": "sock"}, fields=["group"])["items"]
    assert item["fields"] == {"group": "sock"}
    assert "coat-m" not in ids(ask(wardrobe, item_id="coat-s"))

    apply(wardrobe, PutItems([{"id": "coat-m"}]))

    assert "coat-m" in ids(ask(wardrobe, item_id="coat-s"))


def test_items_that_are_in_the_answer_already_use_up_their_group_and_their_caps(wardrobe):
    ranker = Ranker(wardrobe, query_of(max_per={"brand": 1}), filter={"price": {"$gt": 5}})

    rows, _ = ranker.page(0, 10, taken=wardrobe.corpus.item_rows(["coat-m"]))

    assert wardrobe.corpus.item_ids.take(rows) == ["sock-m", "belt"]


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ({"brand": {"$ne": {"$item": "brand"}}}, "sock-s belt"),
        ({"brand": {"$item": "brand"}}, "hat"),
        ({"tags": {"$in": {"$item": "tags"}}}, "hat sock-m"),
        ({"brand": {"$nin": [{"$item": "brand"}, "Tern"]}}, "belt"),
        ({"price": {"$lt": {"$item": "price"}, "$gt": 10}}, "hat belt"),
    ],
)
def test_item_stands_for_a_field_of_the_last_item_that_the_ranking_is_about(wardrobe, test, expected):
    assert ids(ask(wardrobe, ranking="popular", item_ids=["gone", "coat-s"], filter=test)) == expected.split()


def test_item_reads_an_inline_item_warns_of_a_missing_value_and_needs_an_item(wardrobe):
    same = {"brand": {"$item": "brand"}}

    assert {key[:4] for key in ids(ask(wardrobe, item={"features": {"brand": "Tern"}}, filter=same))} == {
        "sock"
    }
    unbranded = ask(wardrobe, item_id="belt", filter=same)
    assert (ids(unbranded), unbranded["warnings"]) == (
        [],
        ['$item: the item has no value in the field "brand"'],
    )
    with pytest.raises(InvalidInput, match="needs an item"):
        ask(wardrobe, user_id="u1", filter=same)


def test_the_fields_that_a_filter_reads_include_those_behind_item():
    assert fields_read_by({"$or": [{"price": {"$lt": {"$item": "cost"}}}, {"a.b": None}]}) == {
        "price",
        "cost",
        "a.b",
    }


def test_a_disliked_candidate_is_named_in_skipped(wardrobe):
    apply(wardrobe, interactions([("u0", "hat", "dislike"), ("u0", "belt", "return")], LATER))

    ranking = ask(wardrobe, user_id="u0", candidates=["hat", "belt", "nothing"], exclude_seen=False)

    assert (ids(ranking), ranking["skipped"]) == (["belt"], ["nothing", "hat"])


def test_diversity_keeps_the_best_item_and_brings_in_other_kinds(shop):
    plain, slight, varied = (ids(ask(shop, user_id="ua0", diversity=amount)) for amount in (0, 0.001, 1))

    assert {key[0] for key in plain} == {"a"}
    assert len(set(slight) & set(plain)) >= 9
    assert (varied[0], varied[1][0]) == (plain[0], "b")


@pytest.mark.parametrize(
    "asked", [{"user_id": "ua0"}, {"user_id": "new"}, {"ranking": "popular", "user_id": "ua0"}]
)
def test_ignored_impressions_lower_items_for_that_user_alone_and_fade(shop, asked):
    before, others = ask(shop, **asked), ask(shop, user_id="ua1")
    shown = ids(before)[:5]

    apply(shop, interactions([(asked["user_id"], key, "impression") for key in shown * 50], LATER))

    assert not set(shown) & set(ids(ask(shop, **asked)))
    assert ask(shop, user_id="ua1") == others
    (item,) = ask(shop, **asked, candidates=shown[:1], explain=True)["items"]
    assert item["explanation"]["terms"]["ignored"] < 0
    assert sum(item["explanation"]["terms"].values()) == pytest.approx(item["score"], abs=1e-4)

    def penalty_after(days):
        apply(shop, interactions([("other", "b0", "impression")], LATER + days * DAY))
        (item,) = ask(shop, **asked, candidates=shown[:1], explain=True)["items"]
        return -item["explanation"]["terms"].get("ignored", 0)

    assert np.all(np.diff([penalty_after(days) for days in (1, 7, 21)]) < 0)
    assert penalty_after(60) == 0


def test_an_impression_that_was_clicked_does_not_count_as_ignored(shop):
    apply(shop, interactions([("ua0", "b3", "impression")] * 9 + [("ua0", "b3", "click")], LATER))

    (item,) = ask(shop, user_id="ua0", candidates=["b3"], exclude_seen=False, explain=True)["items"]

    assert "ignored" not in item["explanation"]["terms"]


def test_a_product_is_ignored_and_answered_in_all_its_sizes():
    items = [{"id": f"{name}-{size}", "group": name} for name in ("tee", "polo") for size in "sml"]
    shown = [("u", key, "impression") for key in ("tee-s", "tee-m", "polo-s", "hat")]
    snapshot = untrained([*items, {"id": "hat"}, {"id": "cap"}], [*shown, ("u", "polo-m")])

    def penalty(key):
        (item,) = ask(snapshot, ranking="popular", user_id="u", candidates=[key], explain=True)["items"]
        return -item["explanation"]["terms"].get("ignored", 0)

    assert penalty("tee-l") == penalty("tee-s") > penalty("hat") > 0
    assert penalty("polo-s") == penalty("cap") == 0


@pytest.mark.parametrize("ranking", ["recommend", "together", "popular"])
def test_a_ranking_stops_when_its_deadline_has_passed_and_leaves_the_caches_sound(wardrobe, ranking):
    query, deadline = {"ranking": ranking, "item_ids": ["hat"], "filter": {"price": {"$gt": 5}}}, Deadline()

    def late():
        deadline.passed = True
        ask(wardrobe, **query)

    with pytest.raises(Interrupted):
        deadline.run(late)
    assert len(ids(ask(wardrobe, **query))) == 3
