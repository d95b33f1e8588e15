import random

import pytest

from foldin.arrays.keys import USERS
from foldin.data.changes import DeleteInteractions, DeleteUser, MergeUsers, PutItems
from foldin.ranking.answers import is_slow
from tests.ranking.oracle import window_scores
from tests.ranking.shops import TYPES, apply, ask, ids, interactions, query_of, untrained

DAY, START = 86_400, 1_700_000_000


def test_popular_counts_distinct_users_back_from_the_newest_interaction():
    snapshot = untrained([{"id": key} for key in ("old", "binged", "liked", "bought")])
    apply(snapshot, interactions([(f"u{k}", "old") for k in range(9)], START))
    recent = [("fan", "binged")] * 20 + [("u1", "liked"), ("u2", "liked"), ("u3", "liked", "impression")]
    apply(snapshot, interactions([*recent, ("u1", "bought", "purchase")], START + 10 * DAY))

    week = ask(snapshot, ranking="popular", days=7)

    assert {item["id"]: item["score"] for item in week["items"]} == {
        "liked": 2,
        "binged": 1,
        "bought": 1,
        "old": 0,
    }
    assert ids(ask(snapshot, ranking="popular"))[0] == "old"
    assert ids(ask(snapshot, ranking="popular", types=["Purchase"]))[0] == "bought"
    assert '"sold"' in ask(snapshot, ranking="popular", types=["sold"])["warnings"][0]


@pytest.mark.parametrize("ranking", ["popular", "trending"])
def test_the_shortest_window_holds_only_the_newest_interaction(ranking):
    snapshot = untrained([{"id": key} for key in "abc"])
    apply(snapshot, interactions([("u1", "a"), ("u2", "a"), ("u3", "b")], START))

    items = ask(snapshot, ranking=ranking, days=5e-324)["items"]

    assert [item["id"] for item in items if item["score"]] == ["b"]


def test_trending_puts_a_rise_above_a_steady_best_seller_and_a_fluke():
    weekly = {
        "steady": [80, 80, 80, 84],
        "rising": [5, 5, 8, 30],
        "fluke": [0, 0, 0, 2],
        "fading": [40, 40, 30, 9],
    }
    snapshot = untrained([{"id": key} for key in weekly])
    for week in range(4):
        events = [(f"u{k}", key) for key, users in weekly.items() for k in range(users[week])]
        apply(snapshot, interactions(events, START + week * 7 * DAY, step=0))

    assert ids(ask(snapshot, ranking="trending")) == ["rising", "fluke", "steady", "fading"]


@pytest.mark.parametrize("seed", range(3))
def test_windows_stay_exact_through_late_events_merges_erasures_and_deletions(seed):
    rng, events, owners = random.Random(seed), [], {}
    snapshot = untrained([{"id": f"i{k}"} for k in range(12)])
    queries = [
        {"ranking": "popular", "days": 3},
        {"ranking": "popular", "days": 0.5, "types": ["purchase", "impression"]},
        {"ranking": "trending", "days": 2},
    ]
    for step in range(80):
        user, other = (f"u{k}" for k in rng.sample(range(step // 4, step // 4 + 8), 2))
        draw, free = rng.random(), not {user, other} & {*owners, *owners.values()}
        if draw < 0.08 and free:
            owners[user] = other
            change = MergeUsers(USERS.keys([user]), USERS.key(other))
        elif draw < 0.16 and free:
            events = [event for event in events if event[0] != user]
            change = DeleteUser(USERS.keys([user]))
        elif draw < 0.24 and events:
            *event, time = events.pop()
            change = DeleteInteractions(interactions([event], time))
        elif draw < 0.28:
            change = PutItems([{"id": f"new{step}"}])
        else:
            time = START + (step - rng.choice([0, 0, 0, 9])) * DAY // 4
            batch = [(user, f"i{rng.randrange(12)}", rng.choice(TYPES)) for _ in range(4)]
            events += [(*event, time) for event in batch]
            change = interactions(batch, time, step=0)
        apply(snapshot, change)
        merged = [(owners.get(who, who), *rest) for who, *rest in events]
        for query in rng.sample(queries, 2):
            found = {item["id"]: item["score"] for item in ask(snapshot, n=99, **query)["items"]}
            assert found == pytest.approx(dict.fromkeys(found, 0) | window_scores(merged, query), abs=1e-5)


def test_only_the_first_count_of_a_window_is_slow(shop):
    assert is_slow(shop, query_of("trending"))

    ask(shop, ranking="trending")
    apply(shop, interactions([("u", "a0")]))

    assert not is_slow(shop, query_of("trending"))
