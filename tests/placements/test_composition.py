"""Pins, the fallback, exploration and paging."""

from collections import Counter

import pytest

from foldin.data.changes import PutItems
from foldin.errors import InvalidInput, NotFound
from tests.placements.shops import Served, best_sellers, in_sizes, numbered, products
from tests.ranking.shops import apply, copied, ids, interactions, untrained


@pytest.fixture(scope="module")
def shop():
    return best_sellers(40, parity=lambda k: "odd" if k % 2 else "even", price=lambda k: k)


def pin(item_id, position, **dates):
    return {"item_id": item_id, "position": position} | dates


def test_a_pin_takes_its_position_and_appears_nowhere_else(shop):
    row = Served(shop, params={"n": 4, "fields": ["price"]}, pins=[pin("i30", 1), pin("i0", 3)])

    items = row.answer()["items"]

    assert [(item["id"], item.get("via")) for item in items] == [
        ("i30", "pin"),
        ("i1", None),
        ("i0", "pin"),
        ("i2", None),
    ]
    assert items[0]["fields"] == {"price": 30}


@pytest.mark.parametrize(
    ("dates", "pinned"),
    [
        ({"from": "2027-02-10", "until": "2027-02-10"}, True),
        ({"until": "2027-02-09"}, False),
        ({"until": "2027-02-10T00:00:00Z"}, False),
        ({"from": "2027-02-11"}, False),
    ],
)
def test_a_pin_holds_only_between_its_dates(shop, dates, pinned):
    assert Served(shop, pins=[pin("i30", 1, **dates)]).ids(n=1) == numbered(30 if pinned else 0)


@pytest.mark.parametrize(
    "request_",
    [
        {"filter": {"parity": "odd"}},
        {"exclude": ["i30"]},
        {"item_ids": ["i30"]},
        {"candidates": ["i1", "i2"]},
    ],
)
def test_a_pin_gives_way_to_the_requests_rules(shop, request_):
    assert "i30" not in Served(shop, pins=[pin("i30", 1)]).ids(**request_)


def test_a_pin_stays_for_who_has_seen_it_but_not_if_disliked_unavailable_or_unknown(shop):
    events = interactions([("saw", "i30"), ("hates", "i30", "dislike")])
    changed = apply(copied(shop), events, PutItems([{"id": "i31", "available": False}]))
    row = Served(changed, "recommend", pins=[pin("i30", 1), pin("i31", 2), pin("nothing", 3)])

    assert row.ids(user_id="saw")[0] == "i30"
    assert len(page := row.ids(user_id="hates")) == 10
    assert not {"i30", "i31", "nothing"} & set(page)


def test_the_requests_rules_hold_beside_the_placements(shop):
    params = {"filter": {"parity": "odd"}, "exclude": ["i1"], "candidates": numbered(*range(12))}

    page = Served(shop, params=params).ids(
        filter={"price": {"$lt": 10}}, exclude=["i3"], candidates=numbered(*range(8), 11, 13)
    )

    assert page == numbered(5, 7)


def test_a_pin_counts_toward_max_per(shop):
    assert Served(shop, params={"max_per": {"parity": 2}}, pins=[pin("i30", 2)]).ids() == numbered(
        0, 30, 1, 3
    )


def test_the_fallback_fills_what_the_ranking_leaves_empty_on_every_page(shop):
    changed = apply(copied(shop), interactions([("u", item, "purchase") for item in numbered(1, 20, 21)]))
    row = Served(changed, "again", fallback="popular", params={"n": 4})

    first, second = (row.answer(user_id="u", offset=offset)["items"] for offset in (0, 4))

    assert {item["id"] for item in first[:3]} == {"i1", "i20", "i21"}
    assert [(item["id"], item["via"]) for item in first[3:] + second] == [
        (item_id, "fallback") for item_id in numbered(0, 2, 3, 4, 5)
    ]


def test_a_request_without_its_subject_gets_the_fallback_or_an_error_that_names_it(shop):
    with_fallback, without = Served(shop, "similar", fallback="popular"), Served(shop, "similar")

    assert with_fallback.ids(n=2) == with_fallback.ids(n=2, item_ids=["unknown"]) == numbered(0, 1)
    with pytest.raises(InvalidInput, match="item_ids: is needed"):
        without.ids()
    with pytest.raises(NotFound, match="unknown"):
        without.ids(item_ids=["unknown"])


def test_a_rule_that_needs_an_item_asks_for_one_without_naming_its_private_field(shop):
    with pytest.raises(InvalidInput, match="item_ids: is needed") as refusal:
        Served(shop, params={"filter": {"parity": {"$item": "parity"}}}).ids()

    assert "parity" not in str(refusal.value)


def test_similar_is_about_the_last_item_and_leaves_out_the_others_and_the_disliked(shop):
    changed = apply(copied(shop), interactions([("u", "i5", "dislike")]))
    row = Served(changed, "similar", params={"n": 40, "filter": {"parity": {"$item": "parity"}}})

    assert set(row.ids(user_id="u", item_ids=numbered(2, 3, 1))) == set(numbered(*range(7, 40, 2)))


@pytest.mark.parametrize("rotate", [False, True])
@pytest.mark.parametrize("n", [3, 7, 10])
def test_pages_repeat_nothing_and_skip_nothing(shop, rotate, n):
    row = Served(shop, params={"n": n}, pins=[pin("i30", 2), pin("i0", 9)], rotate=rotate)

    for _ in range(3):
        pages = [item for offset in range(0, 40, n) for item in row.ids(user_id="u", offset=offset)]

        assert sorted(pages) == sorted(numbered(*range(40)))
        assert (pages[1], pages[8]) == ("i30", "i0")


@pytest.mark.parametrize(("share", "n"), [(0.1, 4), (0.2, 10), (1, 3)])
def test_exploring_takes_its_share_of_the_slots(shop, share, n):
    row = Served(shop, params={"n": n}, explore=share)

    pages = [row.answer()["items"] for _ in range(300)]

    explored = sum(item.get("via") == "explore" for page in pages for item in page)
    assert explored / (300 * n) == pytest.approx(share, rel=0.35)
    assert all(len({item["id"] for item in page}) == n for page in pages)


def test_exploring_shares_its_slots_evenly_among_unseen_items_that_pass_the_filter(shop):
    new = [{"id": f"new{k}", "features": {"price": k}} for k in range(8)]
    row = Served(
        apply(copied(shop), PutItems(new)), params={"filter": {"price": {"$lt": 5}}, "n": 4}, explore=0.25
    )

    shown = Counter(item for _ in range(75) for item in ids(row.answer()) if item.startswith("new"))

    assert shown == {f"new{k}": 15 for k in range(5)}


def test_an_item_that_wins_users_gets_a_longer_trial_but_not_every_slot(shop):
    snapshot = apply(copied(shop), PutItems([{"id": "good"}, {"id": "dud"}]))
    row = Served(snapshot, params={"n": 1, "candidates": ["good", "dud"]}, explore=1)
    shown = Counter()

    for k in range(180):
        shown.update(page := row.ids())
        if page == ["good"] and k % 2:
            apply(snapshot, interactions([(f"visitor{k}", "good")]))

    assert 3 < shown["good"] / shown["dud"] < 20


@pytest.mark.parametrize("rule", ["exclude", "candidates"])
def test_items_that_cannot_be_shown_do_not_stop_exploring(shop, rule):
    new = [f"new{k}" for k in range(40)]
    snapshot = apply(copied(shop), PutItems([{"id": id, "available": rule == "exclude"} for id in new]))
    row = Served(
        snapshot, explore=0.1, params={rule: new if rule == "exclude" else new + numbered(*range(40))}
    )

    assert sum("via" in item for _ in range(20) for item in row.answer()["items"]) == 20


@pytest.mark.parametrize("brands", [3, 8])
def test_explored_items_keep_to_max_per(brands):
    row = Served(
        best_sellers(40, brand=lambda k: f"b{k % brands}"),
        explore=0.5,
        params={"n": 6, "max_per": {"brand": 1}},
    )

    for _ in range(20):
        found = [int(item_id[1:]) % brands for item_id in row.ids()]
        assert len(found) == len(set(found)) == min(brands, 6)


@pytest.mark.parametrize("user", [{"user_id": "u"}, {}])
def test_exploring_leaves_no_gap_between_pages(shop, user):
    row = Served(shop, explore=0.1, params={"n": 4})

    for _ in range(20):
        pages = row.ids(**user) + row.ids(offset=4, **user) + row.ids(offset=8, **user)
        assert set(numbered(*range(9))) <= set(pages)
        assert len(set(pages)) == 12 or not user


@pytest.mark.parametrize("user", [{"user_id": "u"}, {}])
@pytest.mark.parametrize(("share", "n"), [(0.1, 7), (0.3, 10), (0.5, 4)])
def test_paging_to_the_end_while_exploring_skips_no_item(user, share, n):
    """The list is longer than what rotation remembers of a user."""
    row = Served(best_sellers(100), explore=share, params={"n": n})

    for _ in range(3):
        pages = [row.ids(offset=offset, **user) for offset in range(0, 220, n)]

        assert {item for page in pages for item in page} == set(numbered(*range(100)))
        assert all(len(set(page)) == len(page) for page in pages)
        assert pages[-1] == []


@pytest.mark.parametrize("ranking", ["recommend", "popular"])
@pytest.mark.parametrize("every", [1, 5])
def test_exploring_a_large_catalogue_finds_its_new_items_and_keeps_to_the_filter(ranking, every):
    items = [{"id": f"i{k}", "attributes": {"listed": k % every == 0}} for k in range(3_000)]
    snapshot = untrained(items, [("fan", f"i{k}") for k in range(2_980)])
    row = Served(snapshot, ranking, params={"filter": {"listed": True}, "n": 4}, explore=0.25)

    explored = [item["id"] for _ in range(20) for item in row.answer()["items"] if "via" in item]

    assert len(explored) == 20
    assert set(explored) == set(numbered(*range(2_980, 3_000, every)))


def test_similar_leaves_out_the_groups_of_all_the_items():
    items = [{"id": f"i{k}", "group": f"g{k // 2}", "features": {"kind": "hat"}} for k in range(8)]

    page = Served(untrained(items), "similar").ids(item_ids=["i0", "i4"])

    assert sorted(int(item_id[1:]) // 2 for item_id in page) == [1, 3]


@pytest.mark.parametrize("keys", [{"ranking": "similar"}, {"ranking": "together"}, {"explore": 1}])
def test_every_size_of_what_was_seen_is_left_out(keys):
    snapshot = apply(in_sizes(), interactions([("u", "p0-s", "purchase")]))
    row = Served(snapshot, params={"exclude_seen": True, "n": 30}, **keys)

    assert sorted(products(row.ids(user_id="u", item_ids=["p1-s"]))) == list(range(2, 30))


def test_the_fallback_takes_over_where_a_window_has_no_more_counts(shop):
    snapshot = apply(copied(shop), interactions([("buyer", "i30", "purchase")], start=1_700_001_000))
    row = Served(snapshot, fallback="recommend", params={"n": 3, "types": ["purchase"]})

    assert [item.get("via") for item in row.answer()["items"]] == [None, "fallback", "fallback"]


@pytest.mark.parametrize("count", [20, 6_000])
@pytest.mark.parametrize(
    "rule",
    [
        {},
        {"boost": [{"filter": {"sold": False}, "by": 100}]},
        {"boost": [{"filter": {"sold": True}, "by": 0.01}]},
        {"diversity": 1},
        {"max_per": {"sold": 20}},
    ],
)
def test_no_rule_changes_where_the_fallback_takes_over(count, rule):
    items = [{"id": f"i{k}", "text": f"hat {k % 2}", "attributes": {"sold": k < 5}} for k in range(count)]
    events = [("fan", key) for key in numbered(*range(5))] + [("u", "i0", "impression")] * 50
    row = Served(untrained(items, events), fallback="recommend", params={"n": 3} | rule)

    pages = [item for offset in (0, 3, 6) for item in row.answer(user_id="u", offset=offset)["items"]]

    assert sorted(item["id"] for item in pages[:5]) == numbered(*range(5))
    assert [item.get("via") for item in pages] == [None] * 5 + ["fallback"] * 4


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ({"params": {"filter": {"price": {"$near": 1}}}}, "params.filter"),
        ({"params": {"boost": [{"filter": {"$not": 1}, "by": 2}]}}, "params.boost[0].filter"),
        ({"params": {"n": 0}}, "params.n"),
        ({"params": {"user_id": "u1"}}, "params.user_id"),
        ({"ranking": "similar", "params": {"days": 7}}, "params.days"),
        ({"variants": {"b": {"share": 0.5, "params": {"colour": 1}}}}, "variants.b.params.colour"),
    ],
)
def test_parameters_that_cannot_work_are_refused_by_their_place(shop, keys, place):
    with pytest.raises(InvalidInput) as refusal:
        Served(shop, **keys)

    assert refusal.value.field.startswith(place)
    assert str(refusal.value).startswith(place)


def test_a_variant_replaces_whole_keys_and_inherits_the_parameters_that_it_can_use(shop):
    variants = {"like": {"share": 0.3, "ranking": "similar"}, "short": {"share": 0.3, "params": {"n": 1}}}
    row = Served(shop, params={"n": 2, "days": 9, "filter": {"parity": "odd"}}, variants=variants)

    answers = [row.answer(user_id=f"u{k}", item_ids=["i1"]) for k in range(40)]

    pages = {answer["variant"]: ids(answer) for answer in answers}
    assert (pages["control"], pages["short"]) == (numbered(3, 5), numbered(0))
    assert [int(item_id[1:]) % 2 for item_id in pages["like"]] == [1, 1]
