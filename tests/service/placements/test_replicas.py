"""What replicas agree on, and what outages, restarts, erasures and time do to the record of answers."""

import time
from contextlib import closing

import pytest

from foldin import limits
from foldin.errors import Unavailable
from foldin.service.placements.recorder import Recorder
from foldin.store import transaction
from foldin.store.placements import served as served_table
from foldin.store.placements.turns import take_turn
from tests.service.checks import samples
from tests.service.relay import Relay
from tests.serving import serving
from tests.store.writing import sql
from tests.waiting import wait_for

HALF = {"b": {"share": 0.5}}
ROW = "/placements/row"
DAY = 86_400


def test_what_one_replica_showed_rests_on_the_other_and_follows_a_login(row):
    row.put(rotate=True)
    first = row.ids(user_id="visitor-1")

    wait_for(lambda: row.ids(row.other, "preview", user_id="visitor-1") != first)
    row.one.store("/users/merge", {"from": "visitor-1", "into": "member-1"})

    rotated = row.ids(route="preview", user_id="member-1")
    assert len(set(rotated) & set(first)) < 5
    wait_for(lambda: row.ids(row.other, "preview", user_id="member-1") == rotated)


def test_turning_rotation_on_counts_what_was_shown_before(row):
    row.put()
    first = row.ids(user_id="u")
    row.report()

    row.put(rotate=True)

    wait_for(lambda: row.ids(row.other, "preview", user_id="u") != first)


def test_turning_exploration_on_counts_no_answer_twice(row):
    row.put(rotate=True)
    row.ids(user_id="u")
    row.report()
    before = row.ids(route="preview", user_id="u")

    for explore in (1e-9, 0):
        row.put(rotate=True, explore=explore)
        row.report()

    assert row.ids(route="preview", user_id="u") == before


def test_a_visitor_keeps_their_variant_on_logging_in_unless_the_user_has_one(row):
    row.put(variants=HALF)

    def variant(user_id, replica=row.one):
        return replica.store(f"{row.path}/preview", {"user_id": user_id})["variant"]

    expected = {f"new{k}": row.answer(user_id=f"visitor-of-new{k}")["variant"] for k in range(12)}
    expected |= {f"known{k}": row.answer(user_id=f"known{k}")["variant"] for k in range(12)}
    assert {user: variant(user) for user in expected} != expected
    for user in expected:
        row.answer(user_id=f"visitor-of-{user}")
        row.one.store("/users/merge", {"from": f"visitor-of-{user}", "into": user})

    assert {user: row.answer(user_id=user)["variant"] for user in expected} == expected
    for prefix in ("", "visitor-of-"):
        wait_for(
            lambda prefix=prefix: {user: variant(prefix + user, row.other) for user in expected} == expected
        )
    users = {name: its["users"] for name, its in row.report()["variants"].items()}
    assert users == {name: list(expected.values()).count(name) for name in users}


def open_row(served, **keys):
    served.store("/items", [{"id": f"i{k}"} for k in range(40)])
    served.put(ROW, json={"ranking": "recommend", "rotate": True} | keys).raise_for_status()


def stored(engine):
    return sorted(user for (user,) in sql(engine, "SELECT user_id FROM foldin.served"))


def test_a_restart_loses_no_answer_and_no_rotation(settings, engine):
    with serving(settings) as before:
        open_row(before)
        first = before.ranking(f"{ROW}/ranking", user_id="u")

    with serving(settings) as after:
        assert stored(engine) == ["u"]
        assert len(set(first) & set(after.ranking(f"{ROW}/ranking", user_id="u"))) < 5


@pytest.mark.parametrize("fault", [Relay.refuse, Relay.hang])
def test_through_an_outage_a_replica_answers_and_then_stores_all_but_the_erased(
    serve, database_url, engine, monkeypatch, fault
):
    with closing(Relay(database_url)) as relay:
        cut_off, other = serve(database_url=relay.url), serve()
        open_row(cut_off)
        first = cut_off.ranking(f"{ROW}/ranking", user_id="leaver")
        wait_for(lambda: stored(engine))
        other.store("/users/merge", {"from": "leavers-phone", "into": "leaver"})

        fault(relay)
        for user in ("stayer", "leaver", "leavers-phone"):
            assert len(cut_off.ranking(f"{ROW}/ranking", user_id=user)) == 10
        assert other.delete("/users/leaver").is_success
        cut_off.ranking(f"{ROW}/ranking", user_id="stayer")
        monkeypatch.setattr(limits, "SERVED_BUFFER", 0)
        assert cut_off.ranking(f"{ROW}/ranking", user_id="one too many")
        relay.recover()

        wait_for(lambda: stored(engine).count("stayer") == 2)
        assert stored(engine) == ["stayer", "stayer"]
        for replica in (cut_off, other):
            wait_for(lambda replica=replica: replica.ranking(f"{ROW}/preview", user_id="leaver") == first)
        counts = samples(cut_off)
        assert counts["foldin_served_dropped_total"] == 1


def test_a_write_whose_commit_was_not_heard_of_is_not_repeated(served, engine, monkeypatch):
    open_row(served)
    write, failures = Recorder._write, []

    def write_and_lose_the_answer(recorder, conn, batch):
        turn = write(recorder, conn, batch)
        if batch.answers and not failures:
            failures.append(conn.commit())
            raise Unavailable("the connection broke")
        return turn

    monkeypatch.setattr(Recorder, "_write", write_and_lose_the_answer)
    served.ranking(f"{ROW}/ranking", user_id="u")

    wait_for(lambda: samples(served)["foldin_served_stored_total"] == 1)
    assert failures
    assert stored(engine) == ["u"]


def test_old_answers_expire_by_the_day_and_every_partition_has_a_replica_identity(engine):
    now = time.time()
    ages = {"old": 92 * DAY, "recent": 88 * DAY, "earlier today": 60, "now": 0}
    answers = [
        served_table.Answer(now - age, 1, 1, 0, "r", "row", "control", name, "[]", b"")
        for name, age in ages.items()
    ]
    with transaction(engine) as conn:
        served_table.record_answers(conn, answers, take_turn(conn))
    identities = "SELECT relreplident::text FROM pg_class WHERE relname ~ '^served(_[0-9]+)?$'"
    assert set(sql(engine, identities)) == {("f",)}

    for retention, kept in ((90 * DAY, ["earlier today", "now", "recent"]), (30, ["now"])):
        with transaction(engine) as conn:
            served_table.expire(conn, now - retention)
        assert stored(engine) == kept
    assert len(sql(engine, identities)) <= 3
