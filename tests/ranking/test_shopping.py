import random
from collections import Counter

import numpy as np
import pytest

from foldin.arrays.keys import USERS
from foldin.data.changes import DeleteUser, PutItems
from foldin.model.shopping import Shopping
from foldin.trainer.fit.shopping import fit_shopping
from tests.ranking.shops import apply, ask, copied, ids, interactions, orders, trained, untrained

DAY, START, KINDS = 86_400, 1_700_000_000, 20
END = START + 200 * DAY


def built(items, *changes):
    snapshot = apply(untrained(items), *changes)
    snapshot.shopping = Shopping.build(snapshot.corpus, fit_shopping(snapshot.corpus))
    return snapshot


@pytest.fixture(scope="module")
def planted_grocer():
    """Kind 2k goes with kind 2k + 1, and bananas with everything. Nobody buys a second kettle.

    Household h buys its own `staple` in most orders.
    """
    rng = random.Random(0)
    items = [{"id": f"k{k}-{v}", "features": {"kind": f"k{k}"}} for k in range(KINDS) for v in range(8)]
    items += [
        {"id": f"{kind}{k}", "features": {"kind": kind}} for kind in ("staple", "kettle") for k in range(30)
    ]
    baskets = []
    for house in range(150):
        kettle_week = rng.randrange(14)
        for week in range(14):
            pair = 2 * rng.randrange(KINDS // 2)
            basket = [f"k{k}-{rng.randrange(8)}" for k in (pair, pair + 1, rng.randrange(KINDS))]
            basket += ["bananas"] * (rng.random() < 0.6) + [f"staple{house % 30}"] * (rng.random() < 0.8)
            basket += [f"kettle{rng.randrange(30)}"] * (week == kettle_week)
            baskets.append((f"h{house}", START + (14 * week + 14 * rng.random()) * DAY, basket))
    return trained([*items, {"id": "bananas"}], orders(baskets), dim=16, epochs=2), baskets


@pytest.fixture
def grocer(planted_grocer):
    return copied(planted_grocer[0])


def together(snapshot, *item_ids, **rules):
    return ids(ask(snapshot, ranking="together", item_ids=list(item_ids), **rules))


def kinds(keys):
    return Counter(key.split("-")[0] for key in keys)


def test_together_gives_the_complement_and_not_what_is_in_every_basket(grocer):
    tops = {k: together(grocer, f"k{k}-0", n=5) for k in range(KINDS)}

    assert grocer.shopping.networks.together.is_fitted
    assert all(kinds(top)[f"k{k ^ 1}"] >= 4 for k, top in tops.items())
    assert not any("bananas" in top for top in tops.values())
    both = kinds(together(grocer, "k0-0", "k2-0"))
    assert min(both["k1"], both["k3"]) >= 2
    assert both["k1"] + both["k3"] >= 8


def test_a_new_item_has_companions_and_is_one_through_its_features(grocer):
    apply(grocer, PutItems([{"id": "k4-new", "features": {"kind": "k4"}}]))

    assert kinds(together(grocer, "k4-new", n=5)) == {"k5": 5}
    assert "k4-new" in together(grocer, "k5-0", n=12)


def test_guests_orders_count_at_once_and_as_they_do_after_a_rebuild(grocer):
    apply(grocer, PutItems([{"id": "tent"}, {"id": "pegs"}]))
    apply(grocer, orders([(None, END + k, ["tent", "pegs", "bananas"]) for k in range(8)]))

    assert together(grocer, "tent")[0] == "pegs"
    grocer.shopping = Shopping.build(grocer.corpus, grocer.shopping.networks)
    assert together(grocer, "tent")[0] == "pegs"


def test_an_order_that_arrives_line_by_line_is_one_basket_and_leaves_with_its_user():
    snapshot = built([{"id": key} for key in "abcd"], orders([("v", START, "cd"), ("w", START, "c")]))
    for item in "ab":
        apply(snapshot, orders([("u", END, [item])]))
    assert together(snapshot, "a")[0] == "b"

    apply(snapshot, DeleteUser(USERS.keys(["u"])))

    (item,) = ask(snapshot, ranking="together", item_ids=["a"], candidates=["b"], explain=True)["items"]
    assert "together" not in item["explanation"]["terms"]


def test_one_user_cannot_put_an_item_on_top_by_ordering_it_again_and_again(grocer):
    apply(grocer, orders([("spammer", END + 60 * k, ["k0-0", "k9-3"]) for k in range(500)]))

    assert together(grocer, "k0-0")[0] != "k9-3"
    grocer.shopping = Shopping.build(grocer.corpus, grocer.shopping.networks)
    assert together(grocer, "k0-0")[0] != "k9-3"


@pytest.mark.parametrize("rebuilt", [False, True])
def test_sessions_stand_in_for_orders_only_where_there_are_none(rebuilt):
    items = [{"id": key} for key in ("camera", "rival", "card", "socks")]
    visits = [
        (f"u{k}", START + DAY * day, viewed)
        for k in range(9)
        for day, viewed in enumerate((["camera", "rival"], ["socks"]))
    ]
    make = built if rebuilt else lambda items, *changes: apply(untrained(items), *changes)
    bought = orders([(f"u{k}", START + 60, ["camera", "card"]) for k in range(4)])

    assert together(make(items, orders(visits, "view")), "camera")[0] == "rival"
    assert together(make(items, orders(visits, "view"), bought), "camera")[0] == "card"


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize(("seconds_apart", "joined"), [(1, True), (600, False)])
def test_impressions_neither_part_a_session_nor_prolong_it(rebuilt, seconds_apart, joined):
    items = [{"id": key} for key in ("camera", "card", "advert")]
    events = [("u", "camera"), *[("u", "advert", "impression")] * 20, ("u", "card")]
    snapshot = (built if rebuilt else untrained)(items, interactions(events, step=seconds_apart))

    (item,) = ask(snapshot, ranking="together", item_ids=["camera"], candidates=["card"], explain=True)[
        "items"
    ]

    assert ("together" in item["explanation"]["terms"]) == joined


def test_again_ranks_only_what_was_had_with_the_staple_first_and_the_kettle_late(planted_grocer):
    snapshot, baskets = planted_grocer
    kettle_places = []
    for house in range(30):
        found = ids(ask(snapshot, ranking="again", user_id=f"h{house}", n=100))

        assert set(found) == {item for user, _, items in baskets if user == f"h{house}" for item in items}
        assert f"staple{house}" in found[:2]
        kettle_places += [at / len(found) for at, key in enumerate(found) if key.startswith("kettle")]
    assert np.mean(kettle_places) > 0.85
    assert ask(snapshot, ranking="again", user_id="stranger")["items"] == []


def test_again_goes_by_type_and_leaves_out_what_was_disliked_or_sent_back():
    events = [("u", key, "purchase") for key in ("kept", "hated", "returned")]
    events += [
        ("u", "viewed"),
        ("u", "shown", "impression"),
        ("u", "hated", "dislike"),
        ("u", "returned", "return"),
    ]
    snapshot = untrained([{"id": event[1]} for event in events[:5]], events)

    assert set(ids(ask(snapshot, ranking="again", user_id="u"))) == {"kept", "viewed"}
    assert ids(ask(snapshot, ranking="again", user_id="u", types=["purchase"])) == ["kept"]
    assert ids(ask(snapshot, ranking="again", user_id="u", exclude_seen=["purchase"])) == ["viewed"]


def test_a_new_habit_is_followed_without_a_rebuild(grocer):
    assert "staple7" not in ids(ask(grocer, user_id="h0", exclude_seen=False))

    apply(grocer, orders([("h0", END + 14 * DAY * k, ["staple7"]) for k in range(5)]))

    assert "staple7" in ids(ask(grocer, user_id="h0", exclude_seen=False, n=3))


def test_with_repeats_a_list_has_habits_then_the_carts_companions_and_what_was_just_viewed(grocer):
    found = ids(ask(grocer, user_id="h3", item_ids=["k6-0"], exclude_seen=False))

    assert "staple3" in found[:2]
    assert kinds(found)["k7"] >= 5
    apply(grocer, orders([("h3", END, ["staple20"])], "view"))
    assert "staple20" in ids(ask(grocer, user_id="h3", exclude_seen=False))
    assert "staple20" not in ids(ask(grocer, ranking="again", user_id="h3"))


def test_where_nobody_comes_back_to_an_item_the_seen_ones_sink():
    rng = random.Random(0)
    items = [{"id": f"film{k}", "features": {"genre": f"g{k % 2}"}} for k in range(100)]
    watched = [
        (f"u{user}", START + DAY * day + user, [f"film{k}"])
        for user in range(80)
        for day, k in enumerate(rng.sample(range(user % 2, 100, 2), 10))
    ]
    snapshot = trained(items, orders(watched, "view"), dim=16, epochs=2)

    assert ids(ask(snapshot, user_id="u1", exclude_seen=False)) == ids(ask(snapshot, user_id="u1"))


@pytest.mark.parametrize(
    ("query", "term", "source"),
    [
        (
            {"ranking": "together", "item_ids": ["staple5", "k0-0"], "candidates": ["k1-0"]},
            "together",
            "k0-0",
        ),
        ({"ranking": "again", "user_id": "h0", "candidates": ["staple0"]}, "repeats", "staple0"),
        ({"user_id": "h0", "exclude_seen": False, "candidates": ["staple0"]}, "repeats", "staple0"),
    ],
)
def test_an_explanation_names_the_reason_and_adds_up(grocer, query, term, source):
    (item,) = ask(grocer, **query, explain=True)["items"]
    terms = item["explanation"]["terms"]

    assert (max(terms, key=terms.get), item["explanation"]["items"][0]["id"]) == (term, source)
    for item in ask(grocer, **query | {"candidates": None}, explain=True, n=150)["items"]:
        assert sum(item["explanation"]["terms"].values()) == pytest.approx(item["score"], abs=1e-4)


def test_a_cart_of_unknown_items_gets_what_is_popular(grocer):
    ranking = ask(grocer, ranking="together", item_ids=["nothing"])

    assert (ranking["source"], ranking["skipped"], len(ranking["items"])) == ("popular", ["nothing"], 10)
