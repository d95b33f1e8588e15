"""The database fails, is pruned or is restored under a running service."""

from contextlib import closing

import pytest

from foldin.errors import Unavailable
from foldin.service.state import database
from foldin.snapshot import Snapshot
from foldin.store import log, transaction
from foldin.store.database import run
from tests.service.checks import clicks, problem, samples
from tests.service.relay import Relay
from tests.waiting import wait_for


@pytest.fixture
def relay(database_url):
    with closing(Relay(database_url)) as relay:
        yield relay


@pytest.mark.parametrize("fault", [Relay.refuse, Relay.hang])
def test_without_the_database_rankings_go_on_and_writes_recover(relay, serve, monkeypatch, fault):
    monkeypatch.setattr(database, "USUAL_SECONDS", 3_600)
    served = serve(database_url=relay.url)
    served.store("/items", {"id": "before"})

    fault(relay)

    problem(served.post("/interactions", json=clicks(3_000)), 503)
    problem(served.post("/interactions", json=clicks(1)), 503)
    problem(served.patch("/items/before", json={"available": False}), 503)
    assert served.ranking() == ["before"]
    assert served.get("/readyz").is_success
    assert samples(served)["foldin_database_up"] == 0

    relay.recover()

    wait_for(lambda: served.post("/items", json={"id": "after"}).is_success)
    assert sorted(served.ranking()) == ["after", "before"]
    assert served.store("/interactions", clicks(3_000))["accepted"] == 3_000


def test_a_write_that_is_given_up_is_not_stored_later(served, engine, monkeypatch):
    monkeypatch.setattr(database, "USUAL_SECONDS", 0.3)

    with transaction(engine) as conn:
        run(conn, "LOCK foldin.items")
        problem(served.post("/items", json={"id": "late"}), 503)
    monkeypatch.undo()

    served.store("/items", {"id": "next"})
    assert served.ranking() == ["next"]


def test_a_service_that_starts_without_the_database_waits(relay, serve, served):
    served.store("/items", {"id": "stored"})
    relay.refuse()

    late = serve(database_url=relay.url, ready=False)

    assert late.get("/healthz").is_success
    problem(late.get("/readyz"), 503)
    assert "database" in problem(late.get("/recommend"), 503)
    relay.recover()
    late.wait_until_ready()
    assert late.ranking() == ["stored"]


def test_a_committed_write_is_acknowledged_though_the_log_cannot_be_read(served, monkeypatch):
    def unavailable(*_):
        raise Unavailable("gone")

    with monkeypatch.context() as patch:
        patch.setattr(log, "fetch", unavailable)
        assert served.store("/items", {"id": "stored"}) == {"accepted": 1}
        assert served.model()["error"] == "gone"

    wait_for(lambda: served.ranking() == ["stored"])


def test_an_entry_that_fails_halfway_makes_the_service_load_afresh(served, monkeypatch):
    apply = Snapshot.apply

    def fail_once(snapshot, entry):
        monkeypatch.setattr(Snapshot, "apply", apply)
        apply(snapshot, entry)
        snapshot.corpus.eligible[:] = 0
        raise MemoryError

    monkeypatch.setattr(Snapshot, "apply", fail_once)
    served.store("/items", {"id": "stored"})

    assert served.ranking() == ["stored"]


def test_a_worker_whose_change_keeps_failing_is_not_ready_and_ranks_nothing(served, monkeypatch):
    apply = Snapshot.apply

    def fail_halfway(snapshot, entry):
        apply(snapshot, entry)
        raise MemoryError("no room for the index")

    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "apply", fail_halfway)
        served.store("/items", {"id": "stored"})

        for url in ("/readyz", "/recommend", "/recommend?explain=true", "/console/items"):
            assert "no room for the index" in problem(served.get(url), 503)
        assert served.get("/healthz").is_success
        assert served.model()["error"] == "no room for the index"
        assert [samples(served)[f"foldin_{name}"] for name in ("ready", "replica_failed")] == [0, 1]

    served.wait_until_ready()
    assert served.ranking() == ["stored"]


def test_a_service_notices_that_the_database_was_rewound(served, engine):
    served.store("/items", {"id": "kept"})
    served.store("/items", {"id": "undone"})

    with transaction(engine) as conn:
        run(conn, "DELETE FROM foldin.changes WHERE seq = (SELECT max(seq) FROM foldin.changes)")
        run(conn, "DELETE FROM foldin.items WHERE id = 'undone'")
    served.store("/items", {"id": "since"})

    assert sorted(served.ranking()) == ["kept", "since"]


def test_a_replica_whose_place_was_pruned_loads_the_published_snapshot(relay, serve, served, engine):
    replica = serve(database_url=relay.url)
    relay.refuse()
    served.open_shop()
    with transaction(engine) as conn:
        log.prune(conn, 1, grace_seconds=0)

    relay.recover()

    wait_for(lambda: replica.ranking(user_id="ua0") == served.ranking(user_id="ua0"))
