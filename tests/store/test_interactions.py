import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from foldin.arrays.keys import USERS
from foldin.data.changes import Position
from foldin.errors import Conflict, InvalidInput
from foldin.schemas.records import INTERACTION, INTERACTION_FIELDS, epoch_seconds, validate_record
from foldin.schemas.weights import Weights
from foldin.store import log, transaction
from foldin.store.facts import clock, history, users
from foldin.store.facts.interactions import record_interactions
from foldin.trainer.daemon.sources import read_corpus
from tests.store.writing import replayed, sql, write

YEAR = 365 * 86_400


def event(**fields):
    return {"user_id": "ann", "item_id": "hat"} | fields


def record(engine, *events):
    with transaction(engine) as conn:
        return record_interactions(conn, events, Weights({}, 4)).tolist()


def stored(engine, user_id="ann"):
    with transaction(engine) as conn:
        return history.user_history(conn, user_id, 10_000, 0)


def logged(engine):
    with transaction(engine) as conn:
        return [entry.change for entry in log.read(conn, Position())]


def test_an_interaction_is_stored_and_logged_as_sent(engine):
    sent = event(item_id="A/B 1:é", type="Like", weight=0.1, rating=0.0, id="e1")
    sent |= {"quantity": 2.5, "price": 19.99, "order_id": "o-1", "ranking_id": "r-1"}
    assert {*sent, "timestamp"} == {*INTERACTION_FIELDS}

    assert record(engine, sent | {"timestamp": 1_700_000_000.000001}) == [True]

    assert stored(engine) == [sent | {"timestamp": "2023-11-14T22:13:20.000001Z"}]
    (entry,) = logged(engine)
    assert (entry.user_keys.tolist(), entry.item_ids) == ([USERS.key("ann")], ["A/B 1:é"])
    assert entry.weights.tolist() == [pytest.approx(0.1)]


def test_an_id_counts_once_and_interactions_without_one_always_count(engine):
    assert record(engine, event(id="b"), event(), event(id="b"), event()) == [True, True, False, True]
    assert record(engine, event(id="b"), event(id="a"), event()) == [False, True, True]
    assert record(engine, event(id="a")) == [False]

    assert len(stored(engine)) == 5
    assert [len(entry) for entry in logged(engine)] == [3, 2]


@pytest.mark.parametrize(
    "change",
    [{name: "like" if kind == "text" else 5.0} for name, kind in INTERACTION_FIELDS.items() if name != "id"],
)
def test_an_id_with_other_content_is_a_conflict_and_stores_nothing(engine, change):
    record(engine, event(id="a"))

    for batch in [event(id="b"), event(id="a", **change)], [event(id="c"), event(id="c", **change)]:
        with pytest.raises(Conflict, match=f"another {next(iter(change))}") as raised:
            record(engine, *batch)
        assert raised.value.field == "[1].id"
    assert len(stored(engine)) == 1


def test_missing_and_future_times_become_the_arrival_in_order_and_retries_still_match(engine):
    future, before = event(id="a", item_id="2", timestamp=time.time() + 9_999), time.time()

    record(engine, event(id="z", item_id="1"), future, event(item_id="3"))

    latest_first = stored(engine)
    assert [found["item_id"] for found in latest_first] == ["3", "2", "1"]
    times = [epoch_seconds(found["timestamp"]) for found in latest_first]
    assert time.time() > times[0] > times[1] > times[2] >= before - 1e-6
    assert record(engine, future, future | {"timestamp": times[1]}) == [False, False]


def test_a_type_with_no_weight_is_refused_by_its_place(engine):
    with pytest.raises(InvalidInput, match="'ponder' has no weight") as raised:
        record(engine, event(type="ponder", weight=2.0), event(type="ponder"))
    assert raised.value.field == "[1].type"


def test_concurrent_batches_of_the_same_ids_store_each_once(engine):
    def send(batch):
        return sum(record(engine, *batch))

    with ThreadPoolExecutor(4) as pool:
        for round in range(3):
            events = [event(id=f"{round}/{k}") for k in range(2_000)]
            assert sum(pool.map(send, [events, events[::-1], events[500:], events[::-3]])) == 2_000
    assert sum(map(len, logged(engine))) == len(stored(engine)) == 6_000


def test_the_time_of_arrival_does_not_depend_on_the_clock_of_the_host(engine, monkeypatch):
    before = time.time()
    monkeypatch.setattr(time, "time_ns", lambda: int(before + 3_600) * 10**9)
    monkeypatch.setattr(time, "time", lambda: before + 3_600)

    record(engine, event(), event(timestamp=before + 1_800))

    assert [epoch_seconds(found["timestamp"]) - before for found in stored(engine)] == pytest.approx(
        [0, 0], abs=600
    )


def test_no_interaction_is_stored_as_later_than_it_was_sent(engine, monkeypatch):
    soon = int(time.time()) + 30
    monkeypatch.setattr(clock.CLOCK, "_next", (soon + 20) * 10**6)

    record(engine, event(timestamp=soon))

    assert epoch_seconds(stored(engine)[0]["timestamp"]) == soon


def test_the_last_day_of_the_calendar_counts_as_the_time_of_arrival(engine):
    never = event(id="a", timestamp=epoch_seconds("9999-12-31T23:59:59.9999999Z"))

    assert record(engine, never) + record(engine, never) == [True, False]
    assert epoch_seconds(stored(engine)[0]["timestamp"]) <= time.time()


@pytest.mark.parametrize("host_leaps_too", [False, True])
def test_a_clock_that_leaps_a_year_ahead_for_a_while_misdates_nothing_later(
    engine, monkeypatch, host_leaps_too
):
    record(engine, event(item_id="before"))
    with monkeypatch.context() as leap:
        ahead = time.time_ns() + YEAR * 10**9
        leap.setattr(clock, "database_time", lambda _: ahead // 1000)
        if host_leaps_too:
            leap.setattr(time, "time_ns", lambda: ahead)
        record(engine, event(item_id="during"))
    record(engine, event(item_id="after"))

    misdated = [
        found["item_id"] for found in stored(engine) if epoch_seconds(found["timestamp"]) > time.time()
    ]
    assert misdated == ["during"] * host_leaps_too
    assert read_corpus(engine).histories.pool.times.max() <= time.time()


def test_a_guests_order_is_kept_but_is_no_user(engine):
    lines = [
        {"item_id": item, "order_id": "o-1", "type": "purchase", "id": item} for item in ("bun", "sausage")
    ]

    assert record(engine, *lines, event(order_id="o-2")) == [True] * 3
    assert record(engine, *lines) == [False] * 2

    assert sql(engine, "SELECT count(*) FROM foldin.interactions WHERE user_id IS NULL") == [(2,)]
    assert write(engine, lambda conn: list(users.read_user_ids(conn))) == [["ann"]]
    for corpus in replayed(engine), read_corpus(engine):
        (guest,) = corpus.user_is_guest.nonzero()[0]
        assert corpus.item_ids.take(corpus.histories.of(guest).items) == ["bun", "sausage"]
        assert corpus.count_users() == 1


def test_an_interaction_needs_a_user_or_an_order():
    with pytest.raises(InvalidInput, match="unless there is an order_id") as raised:
        validate_record(INTERACTION, {"item_id": "hat", "user_id": None})
    assert raised.value.field == "user_id"
