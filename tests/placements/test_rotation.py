from itertools import pairwise

import numpy as np
import pytest

from foldin.arrays.keys import ITEMS, USERS
from foldin.placements.rotation import RANK_OFFSET, Rotation
from foldin.store.placements.served import Shown
from tests.placements.shops import Served, best_sellers, in_sizes, numbered, products
from tests.ranking.shops import apply, copied, interactions

DAY = 86_400


@pytest.fixture(scope="module")
def shop():
    return best_sellers(100)


def test_rotation_picks_the_items_that_its_formula_ranks_first(shop):
    row, counts = Served(shop, rotate=True), np.zeros(100)

    for _ in range(7):  # until the slots are full
        moved = (np.arange(100) + RANK_OFFSET) * (1 + counts) ** 2
        page = [int(item_id[1:]) for item_id in row.ids(user_id="u")]

        assert page == sorted(page)
        assert np.sort(moved[page]).tolist() == np.sort(moved)[:10].tolist()
        counts[page] += 1


@pytest.mark.parametrize("n", [1, 2, 4, 10, 30])
def test_a_list_a_week_later_repeats_under_half(shop, n):
    row = Served(shop, rotate=True, params={"n": n})
    first = row.ids(user_id="u")

    row.now += 7 * DAY

    assert len(set(first) & set(row.ids(user_id="u"))) < n / 2


def test_what_was_shown_fades_and_concerns_one_user_of_one_placement(shop):
    row = Served(shop, rotate=True)
    other = Served(shop, rotate=True, rotation=row.rotation, name="other")
    first = row.ids(user_id="u")

    assert row.ids(user_id="v") == row.ids() == row.ids() == other.ids(user_id="u") == first
    assert row.ids(user_id="u") != first
    row.now += 60 * DAY
    assert row.ids(user_id="u") == first


def test_an_item_that_the_user_responded_to_was_not_ignored(shop):
    row = Served(copied(shop), rotate=True)
    row.ids(user_id="u")

    apply(row.snapshot, interactions([("u", "i8"), ("u", "i7", "impression")], start=row.now + 1))
    row.now += 60
    second = row.ids(user_id="u")

    assert "i8" in second
    assert not {"i7", "i9"} & set(second)


@pytest.mark.parametrize("keys", [{}, {"pins": [{"item_id": "unknown", "position": 1}]}])
def test_a_product_rests_in_all_its_sizes_as_a_single_item_does(shop, keys):
    plain, sized = (Served(snapshot, rotate=True, **keys) for snapshot in (shop, in_sizes()))

    for _ in range(3):
        assert numbered(*products(sized.ids(user_id="u"))) == plain.ids(user_id="u")


@pytest.mark.parametrize("replayed", [False, True])
def test_a_response_to_another_size_is_a_response_to_the_product(replayed):
    row = Served(in_sizes(), rotate=True)
    other_size = min({"p8-s", "p8-m"} - set(row.ids(user_id="u")))

    apply(row.snapshot, interactions([("u", other_size)], start=row.now + 1))
    row.now += 60
    if replayed:
        zeros = np.zeros(2, np.int64)
        shown = Shown(np.full(1, row.now), USERS.keys(["u"]), zeros[:1], zeros, zeros[:0])
        row.placement.replay(row.snapshot, shown)

    assert {7, 8, 9} & set(products(row.ids(user_id="u"))) == {8}


def test_resting_items_come_back_when_there_are_no_others(shop):
    row = Served(shop, rotate=True, params={"candidates": numbered(*range(12))})

    assert [len(set(row.ids(user_id="u"))) for _ in range(20)] == [10] * 20


def test_a_user_who_ignores_everything_keeps_seeing_a_changing_list(shop):
    row = Served(shop, rotate=True)

    pages = [set(row.ids(user_id="u")) for _ in range(200)]

    assert np.mean([len(one & other) for one, other in pairwise(pages[20:])]) < 3
    assert any("i0" in page for page in pages[-20:])


def test_replaying_answers_leaves_what_serving_them_left(shop):
    here, there = Served(shop, rotate=True), Served(shop, rotate=True)
    users = ["u", "v", "u", "u"]
    keys = ITEMS.keys(item for user in users for item in here.ids(user_id=user))
    shown = Shown(np.full(4, here.now), USERS.keys(users), np.zeros(4, np.int64), np.arange(0, 41, 10), keys)

    for piece in shown.pieces(3):
        there.placement.replay(shop, piece)

    assert [there.ids(user_id=user) for user in "uv"] == [here.ids(user_id=user) for user in "uv"]


def test_when_memory_is_full_the_largest_placement_forgets_its_least_recent_user(shop):
    rotation = Rotation(4)
    small, large = (Served(shop, rotate=True, rotation=rotation, name=name) for name in ("small", "large"))
    first = small.ids(user_id="u")

    for k in range(10):
        large.ids(user_id=f"u{k}")

    assert small.ids(user_id="u") != first
    assert large.ids(user_id="u9") != first
    assert large.ids(user_id="u0") == first
