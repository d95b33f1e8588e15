"""Work that fails is reported, backed off and tried again."""

import os
import signal
import time

import pytest

from foldin.errors import RejectedModel
from foldin.progress import quiet
from foldin.replica import load_snapshot
from foldin.store import training
from foldin.store.facts import items
from foldin.system.priority import use_idle_time_only
from foldin.system.worker import ChildWorker
from foldin.trainer.daemon import builds, housekeeping
from foldin.trainer.daemon.lease import Lease
from foldin.trainer.fit.learner import Learner
from tests.shop import shop_interactions, shop_items
from tests.store.writing import history, record, sql, write
from tests.trainer.daemon.trainers import open_shop, status, train, trainer_running
from tests.waiting import wait_for

REFUSE = """
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; RETURN NULL; END $$"""
CANCEL = "PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(60)"


def sabotage(engine, event, action=CANCEL):
    sql(engine, REFUSE.format(action))
    sql(engine, f"CREATE TRIGGER refuse BEFORE {event} EXECUTE FUNCTION refuse()")


def failure_of(engine, work, attempts):
    return wait_for(
        lambda: (found := status(engine).failures.get(work)) and found.attempts >= attempts and found
    )


def test_a_killed_build_is_reported_and_backed_off_while_online_learning_goes_on(engine, settings):
    first, child, lethal = open_shop(engine, settings), ChildWorker("foldin.trainer.daemon.builds"), [True]

    def kill_the_build(stage, done, total):
        if lethal:
            os.kill(child.start()[0].process.pid, signal.SIGKILL)

    with trainer_running(engine, settings, from_scratch=True, progress=kill_the_build, child=child):
        failure = failure_of(engine, "training", 2)
        assert failure.retry_at >= failure.since + 1
        assert "times: its process was killed by signal 9" in status(engine).error

        record(engine, [{"user_id": "ua1", "item_id": "a1"}])
        wait_for(lambda: status(engine).pending == 0)
        assert status(engine).generation == first.generation

        lethal.clear()
        write(engine, training.request_retrain)
        wait_for(lambda: status(engine).state == "idle", 280)
    child.kill()

    assert (status(engine).previous, status(engine).error) == (first.generation, None)


@pytest.mark.parametrize(
    ("work", "event", "new_users"),
    [
        ("training", "INSERT ON foldin.generations", 40),
        ("snapshot", "INSERT ON foldin.snapshots", 10),
        ("online_learning", "DELETE ON foldin.embeddings", 2),
        ("housekeeping", "DELETE ON foldin.changes", 2),
    ],
)
def test_work_that_postgres_keeps_cancelling_shows_until_it_succeeds(
    engine, settings, work, event, new_users
):
    open_shop(engine, settings)
    sabotage(engine, event)
    record(engine, shop_interactions(users=new_users, seed=1))

    with trainer_running(engine, settings):
        assert "canceling statement" in failure_of(engine, work, 2).error
        assert status(engine).error.startswith(work.replace("_", " "))
        sql(engine, "CREATE OR REPLACE" + REFUSE.format("NULL").strip().removeprefix("CREATE"))
        wait_for(lambda: (now := status(engine)).state == "idle" and not now.error)


def test_a_trainer_that_died_in_a_build_is_reported_by_the_next(engine, settings):
    open_shop(engine, settings)
    Lease(engine, write(engine, training.take_lease)).update(building="training", activity={"stage": "x"})
    sql(engine, "UPDATE foldin.training SET heartbeat = now() - interval '1 minute'")
    assert status(engine).activity is None
    errors = []

    after = train(engine, settings, progress=lambda *_: errors.append(status(engine).error))

    assert "training failed: it was interrupted" in errors[0]
    assert (after.state, after.error) == ("idle", None)


@pytest.mark.parametrize("error", [ZeroDivisionError, MemoryError])
def test_if_no_first_model_can_be_trained_the_data_is_published_without_one(
    engine, settings, monkeypatch, error
):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(Learner, "fit", fail)
    write(engine, items.write_items, shop_items())
    record(engine, shop_interactions())

    with pytest.raises(RejectedModel):
        train(engine, settings)

    snapshot = load_snapshot(engine, settings.snapshot_dir)
    assert (snapshot.generation, len(history(snapshot.corpus, "ua1"))) == (0, 12)
    assert snapshot.id is not None
    monkeypatch.undo()
    assert train(engine, settings, from_scratch=True).generation


def test_a_trainer_that_freezes_before_its_commit_does_not_block_requests_for_good(engine):
    token = write(engine, training.take_lease)
    with engine.connect() as frozen:
        training.mark_as_leader(frozen)
        training.update_training(frozen, token, 0)

        write(engine, training.request_retrain)

        frozen.invalidate()
    assert status(engine).asked


@pytest.mark.parametrize("kind", [builds.BuildKind.TRAIN, builds.BuildKind.REFRESH])
def test_a_build_that_may_be_starved_never_locks_the_row_that_writers_wait_for(engine, settings, kind):
    open_shop(engine, settings)
    lease = Lease(engine, write(engine, training.take_lease))
    last_locker = "SELECT xmin::text, xmax::text FROM foldin.training"
    before = sql(engine, last_locker)

    builds.build(settings, kind, began := lease.status(), quiet)

    assert sql(engine, last_locker) == before
    sql(engine, "UPDATE foldin.training SET fencing_token = fencing_token + 1")
    with pytest.raises(training.Deposed):
        builds.build(settings, kind, began, quiet)


def test_a_rollback_does_not_run_in_a_child_that_may_be_starved(engine, settings):
    first = open_shop(engine, settings)
    train(engine, settings, from_scratch=True)
    use_idle_time_only(child := ChildWorker(builds.__name__))
    write(engine, training.request_rollback)

    with trainer_running(engine, settings, child=child):
        wait_for(lambda: status(engine).generation == first.generation)
        starvable = child.start()[0].has_idle_policy()
    child.kill()

    assert not starvable


def test_nothing_expires_while_the_hosts_clock_has_just_jumped_ahead(engine, settings, monkeypatch):
    record(engine, [{"user_id": "u", "item_id": "i"}])
    lease = Lease(engine, write(engine, training.take_lease))
    housekeeper = housekeeping.Housekeeper(lease, settings.model_copy(update={"retention_days": 30}))
    next_year = time.time() + 365 * 86_400

    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: next_year)
        housekeeper.run(next_year, lambda *_: None)

    assert status(engine).totals.stored == 1
