import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldin.arrays.keys import USERS
from foldin.data.changes import DeleteInteractions, DeleteUser, MergeUsers
from foldin.schemas.weights import Action, action_of
from tests.data.events import change, corpus_of, event, weight_of

TYPES = ["impression", "view", "cart", "remove_from_cart", "purchase", "purchase", "refund", "dislike", None]
EVENTS = st.lists(
    st.fixed_dictionaries(
        {
            "user": st.sampled_from("uuv"),
            "item": st.sampled_from("aaabc"),
            "type": st.sampled_from(TYPES),
            "time": st.integers(0, 12),
        },
        optional={"quantity": st.sampled_from([-3, -1, 0, 1, 2, 7])},
    ),
    min_size=1,
    max_size=30,
)
UNDOES = {Action.REMOVAL: Action.CART, Action.RETURN: Action.PURCHASE}


def slow_entry(events):
    """One pair's weight and time, worked out forwards and unit by unit."""
    steps = []
    for found in events:
        quantity = found.get("quantity", 1)
        action = action_of(found["type"], ordered="quantity" in found, negative=quantity < 0)
        weight = weight_of(found)
        steps.append((found["time"], weight < 0, action in UNDOES, weight, abs(quantity), action))
    parts, weighted_at = [], None
    for when, _, _, weight, units, action in sorted(steps):
        if weight:
            if weighted_at is not None and (weight < 0) != weighted_at[1]:
                parts = []
            weighted_at = when, weight < 0
            parts += [(action, weight / units)] * units if units and weight > 0 else [(None, weight)]
        elif action in UNDOES:
            for at in [at for at, part in enumerate(parts) if part[0] == UNDOES[action]][::-1][:units]:
                del parts[at]
    total = sum(weight for _, weight in parts)
    return total, weighted_at[0] if total else max(steps)[0]


def check(corpus, events):
    expected = {}
    for pair in {(found["user"], found["item"]) for found in events}:
        own = [found for found in events if (found["user"], found["item"]) == pair]
        weight, when = slow_entry(own)
        expected[pair] = pytest.approx(weight, rel=1e-4, abs=0), when
    entries = []
    for user in {found["user"] for found in events}:
        history, sequence = (part.of(corpus.user_row(user)) for part in (corpus.histories, corpus.sequences))
        entries += zip(
            [user] * 99, corpus.item_ids.take(history.items), history.weights, history.times, strict=False
        )
        assert history.times.tolist() == sorted(history.times)
        assert sequence.times.tolist() == sorted(found["time"] for found in events if found["user"] == user)
    assert {(user, item): (weight, when) for user, item, weight, when in entries} == expected
    assert len(entries) == len(expected) == (corpus.histories.stops - corpus.histories.starts).sum()
    assert corpus.newest == max((found["time"] for found in events), default=-np.inf)
    ids, users = corpus.item_ids.take(np.arange(len(corpus.items))), [entry[0] for entry in entries]
    liked = [(item, users.count(user)) for user, item, weight, _ in entries if weight > 0]
    assert corpus.histories.item_counts.tolist() == [sum(item == id for item, _ in liked) for id in ids]
    assert corpus.histories.lone_counts.tolist() == [liked.count((id, 1)) for id in ids]


@settings(max_examples=300)
@given(EVENTS, st.integers(1, 8), st.booleans())
def test_a_history_depends_on_the_events_and_not_on_how_they_arrive(events, step, in_order):
    if in_order:
        events.sort(key=lambda found: found["time"])

    corpus = corpus_of(*(events[at : at + step] for at in range(0, len(events), step)))

    check(corpus, events)
    corpus.sequences.compact()
    corpus.histories.compact()
    check(corpus, events)


@given(EVENTS, EVENTS)
def test_deleted_interactions_leave_what_the_others_would_have_made(kept, deleted):
    corpus = corpus_of(kept, deleted + kept[:2])

    corpus.apply(DeleteInteractions(change(kept[:2] + deleted)))

    check(corpus, kept)


@given(EVENTS, st.integers(0, 12))
def test_a_subset_of_the_events_is_summed_up_afresh(events, cut):
    corpus = corpus_of(events[:3], events[3:])

    check(corpus.with_events(corpus.sequences.pool.times < cut), [e for e in events if e["time"] < cut])
    check(corpus, events)


@given(EVENTS)
def test_a_merge_joins_two_sequences_and_an_erasure_empties_them(events):
    corpus = corpus_of(events)

    corpus.apply(MergeUsers(USERS.keys(["v"]), USERS.key("u")))
    check(corpus, [found | {"user": "u"} for found in events])
    assert list(map(corpus.is_merged, "uvw")) == [True, True, False]
    corpus.apply(DeleteUser(USERS.keys(["u", "v"])))
    assert not any(map(corpus.is_merged, "uvw"))
    check(corpus, [])


@pytest.mark.parametrize(
    ("events", "weight"),
    [
        ([event("purchase", quantity=106), event("purchase", quantity=-9)], 5 * 97 / 106),
        ([event("purchase", quantity=106), *[event("refund")] * 106], 0),
        ([event(quantity=2), event("sold back", quantity=-1)], 0.5),
        ([event("view"), event("purchase"), event("refund", quantity=3)], 1),
        ([event("refund"), event("purchase")], 5),
        ([event("purchase"), event("purchase"), event("add_to_cart"), event("remove_from_cart")], 10),
        ([event("purchase"), event("Product Added"), event("add_to_cart", quantity=-2)], 5),
        ([event("add_to_cart"), event("Order Refunded")], 4),
        ([event("purchase"), event("refund", weight=-2)], -2),
        ([event("purchase"), event(rating=1)], -1),
        ([event("dislike"), event("like"), event("view")], 4),
        ([event("dislike", time=7), event("like", time=7)], -3),
    ],
)
def test_returns_and_removals_take_back_what_they_undo_and_only_a_dislike_goes_below_zero(events, weight):
    timed = [{"time": at} | found for at, found in enumerate(events)]

    for batches in [timed], [[found] for found in timed], [[found] for found in timed[::-1]]:
        assert corpus_of(*batches).histories.of(0).weights.tolist() == [
            pytest.approx(weight, abs=0, rel=1e-5)
        ]


def test_purchases_are_one_order_by_their_order_id_or_else_by_their_timestamp():
    lines = [("a", 1, "x"), ("b", 2, "x"), ("c", 3, ""), ("d", 3, ""), ("e", 3, "y"), ("f", 4, "")]
    bought = [event("purchase", item, time=when, order=order) for item, when, order in lines]

    *orders, viewed = corpus_of([*bought, event("view", time=5)]).sequences.of(0).orders.tolist()

    assert ([orders.index(order) for order in orders], all(orders), viewed) == ([0, 0, 2, 2, 4, 5], True, 0)


def test_a_new_event_costs_no_more_for_a_user_with_a_million():
    def seconds_after(count):
        past = change([event("view", str(item)) for item in range(50)]).only(np.arange(count) % 50)
        past.times = np.arange(count, dtype=float)
        corpus = corpus_of()
        corpus.apply(past)
        kinds = ["view", "cart", "remove_from_cart", "purchase", "refund", "impression"] * 50
        later = [change([event(kind, "7", time=count + at)]) for at, kind in enumerate(kinds)]
        corpus.apply(later[0])
        started = time.thread_time()
        for one in later[1:]:
            corpus.apply(one)
        return time.thread_time() - started

    assert seconds_after(1_000_000) < 3 * seconds_after(100)
