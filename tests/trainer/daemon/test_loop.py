import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from foldin.arrays.keys import ITEM_FEATURES, ITEMS, USERS
from foldin.errors import Conflict, FoldinError, RejectedModel
from foldin.replica import load_snapshot
from foldin.store import connect, training
from foldin.store.database import table_names
from foldin.store.facts import items, users
from foldin.store.formats import FORMAT
from foldin.store.log import LostPosition
from foldin.store.placements import served
from foldin.system.locks import exclusively
from foldin.trainer.daemon import housekeeping
from foldin.trainer.daemon.lease import Lease
from foldin.trainer.daemon.loop import TICK_SECONDS
from foldin.trainer.daemon.online import OnlineModel
from foldin.trainer.fit.learner import Learner
from tests.shop import shop_interactions, shop_items
from tests.store.writing import history, record, sql, write
from tests.trainer.daemon.trainers import dated, open_shop, status, stored_rows, train, trainer_running
from tests.waiting import wait_for


@contextmanager
def retrain_paused(engine, settings):
    """A retrain has read the data, and goes on only when the block ends."""
    reached, resume = threading.Event(), threading.Event()

    def progress(stage, done, total):
        if stage == "saving the model":
            reached.set()
            resume.wait(120)

    with trainer_running(engine, settings, from_scratch=True, progress=progress):
        assert reached.wait(120)
        yield
        resume.set()
        wait_for(lambda: (now := status(engine)).state == "idle" and now.learned == now.head)


def test_an_empty_database_is_idle_and_work_with_no_trainer_is_stalled(engine, settings):
    assert train(engine, settings).state == "idle"

    record(engine, [{"user_id": "u", "item_id": "i"}])
    assert (status(engine).state, status(engine).pending) == ("stalled", 1)

    assert (train(engine, settings).state, status(engine).pending) == ("idle", 0)


@pytest.mark.parametrize("loss", ["softmax", "logistic", "bpr", "warp"])
def test_a_restart_between_steps_changes_no_bit_of_the_weights_or_accumulators(new_database, settings, loss):
    def rows_after_three_steps(restart):
        url = new_database()
        engine, own = connect(url), settings.model_copy(update={"database_url": url, "loss": loss, "dim": 16})
        open_shop(engine, own)
        trained, lease = stored_rows(engine), Lease(engine, write(engine, training.take_lease))
        online = OnlineModel.load(engine, own.snapshot_dir)
        for day in 1, 2, 3:
            write(engine, items.write_items, [{"id": f"new{day}", "features": {"brand": f"brand{day % 2}"}}])
            clicks = [{"user_id": user, "item_id": f"new{day}"} for user in ("ua1", "ua2", f"stranger{day}")]
            record(engine, dated(clicks + shop_interactions(users=2, likes=3, seed=day), day))
            if restart:
                online = OnlineModel.load(engine, own.snapshot_dir)
            online.step(lease)
        rows = stored_rows(engine)
        engine.dispose()
        assert rows.keys() - trained.keys() >= {ITEMS.key("new3"), ITEM_FEATURES.key("brand:brand1")}
        return rows

    assert rows_after_three_steps(restart=True) == rows_after_three_steps(restart=False)


def test_a_few_clicks_rewrite_few_rows_and_build_nothing(engine, settings):
    write(engine, items.write_items, shop_items(3_000))
    record(engine, dated(shop_interactions(users=600, items=3_000, likes=10)))
    before, rows = train(engine, settings), stored_rows(engine)

    record(engine, dated([{"user_id": "ua1", "item_id": "a7"}], day=1))
    after = train(engine, settings)

    changed = [key for key, weights in stored_rows(engine).items() if weights != rows.get(key)]
    assert 0 < len(changed) < len(rows) / 8
    assert (after.generation, after.snapshot) == (before.generation, before.snapshot)


def test_growth_brings_a_new_snapshot_and_doubling_a_new_generation(engine, settings):
    first = open_shop(engine, settings)

    record(engine, dated(shop_interactions(users=10, seed=1), day=1))
    grown = train(engine, settings)
    record(engine, dated(shop_interactions(seed=2), day=2))
    doubled = train(engine, settings)

    assert (grown.generation, doubled.previous) == (first.generation, first.generation)
    assert len({first.snapshot, grown.snapshot, doubled.snapshot}) == 3


def test_changed_settings_start_a_generation_that_can_be_rolled_back(engine, settings):
    open_shop(engine, settings)
    with pytest.raises(Conflict):
        write(engine, training.request_rollback)
    original = load_snapshot(engine, settings.snapshot_dir)
    changed = settings.model_copy(update={"loss": "warp", "dim": 16})

    train(engine, changed)
    assert load_snapshot(engine, settings.snapshot_dir).scorer.vectors.shape[1] == 16

    write(engine, training.request_rollback)
    train(engine, changed)
    back = load_snapshot(engine, settings.snapshot_dir)
    assert back.generation == original.generation
    np.testing.assert_array_equal(back.scorer.vectors, original.scorer.vectors)


def test_the_serving_generation_goes_on_learning_during_a_retrain(engine, settings):
    first = open_shop(engine, settings)

    with retrain_paused(engine, settings):
        record(engine, [{"user_id": "ua1", "item_id": "late"}])
        wait_for(lambda: status(engine).pending == 0)
        assert (status(engine).state, status(engine).generation) == ("training", first.generation)

    assert status(engine).previous == first.generation
    assert history(load_snapshot(engine, settings.snapshot_dir).corpus, "ua1")[-1] == "late"


def test_a_user_erased_during_a_retrain_keeps_no_row(engine, settings):
    settings = settings.model_copy(update={"loss": "warp", "dim": 16})
    open_shop(engine, settings)
    assert USERS.key("ua1") in stored_rows(engine)

    with retrain_paused(engine, settings):
        write(engine, users.delete_user, "ua1")

    assert sql(engine, "SELECT key FROM foldin.embeddings WHERE key = %(key)s", key=USERS.key("ua1")) == []
    assert history(load_snapshot(engine, settings.snapshot_dir).corpus, "ua1") == []


def test_a_user_erased_during_an_online_step_is_not_written_back(engine, settings, monkeypatch):
    open_shop(engine, settings.model_copy(update={"loss": "warp", "dim": 16}))
    online, learn = OnlineModel.load(engine, settings.snapshot_dir), Learner.learn
    record(engine, [{"user_id": "ua1", "item_id": "b1"}])

    def learn_and_erase(*arguments):
        learn(*arguments)
        write(engine, users.delete_user, "ua1")

    monkeypatch.setattr(Learner, "learn", learn_and_erase)
    online.step(Lease(engine, write(engine, training.take_lease)))

    assert USERS.key("ua1") not in stored_rows(engine)
    patches = sql(engine, "SELECT payload FROM foldin.changes WHERE kind = 'learned'")
    assert patches
    assert not any(USERS.keys(["ua1"]).tobytes() in payload for (payload,) in patches)


def test_a_diverged_model_is_reported_and_never_published(engine, settings, monkeypatch):
    first, take_changes = open_shop(engine, settings), Learner.take_changes

    def diverged(learner):
        keys, rows, patches = take_changes(learner)
        return keys, rows * np.nan, patches

    monkeypatch.setattr(Learner, "take_changes", diverged)
    with pytest.raises(RejectedModel, match="diverged"):
        train(engine, settings, from_scratch=True)

    assert (status(engine).state, status(engine).snapshot) == ("idle", first.snapshot)


def test_an_event_that_breaks_online_learning_is_passed_by_a_new_generation(engine, settings, monkeypatch):
    first = open_shop(engine, settings)
    monkeypatch.setattr(Learner, "learn", lambda *_: 1 / 0)

    record(engine, [{"user_id": "ua1", "item_id": "a1"}])
    after = train(engine, settings)

    assert (after.state, after.previous, after.error) == ("idle", first.generation, None)


def test_a_fault_that_outlives_a_new_generation_brings_no_loop_of_retrains(engine, settings, monkeypatch):
    first = open_shop(engine, settings)
    monkeypatch.setattr(OnlineModel, "step", lambda *_: 1 / 0)
    record(engine, [{"user_id": "ua1", "item_id": "a1"}])

    with pytest.raises(RejectedModel, match=r"cannot go on: online learning failed.*ZeroDivisionError"):
        train(engine, settings)

    assert status(engine).previous == first.generation


def test_a_rejected_generation_does_not_hold_up_the_snapshot_that_is_due(engine, settings, monkeypatch):
    first = open_shop(engine, settings)
    monkeypatch.setattr(Learner, "fit", lambda *_: 1 / 0)
    record(engine, dated(shop_interactions(seed=2), day=2))

    with pytest.raises(RejectedModel, match="no new model was published"):
        train(engine, settings)

    after = status(engine)
    assert (after.state, after.generation, after.built.totals.stored) == ("idle", first.generation, 960)


def test_a_retrain_ends_however_often_it_is_asked_for(engine, settings):
    first = open_shop(engine, settings)

    def ask_again(stage, done, total):
        if (stage, done) == ("saving the model", 0):
            write(engine, training.request_retrain)
            time.sleep(5 * TICK_SECONDS)

    with trainer_running(engine, settings, from_scratch=True, progress=ask_again):
        assert wait_for(lambda: status(engine).generation != first.generation, 30)


def test_a_step_whose_events_a_restore_has_undone_is_not_saved(engine, settings, monkeypatch):
    before, learn = open_shop(engine, settings), Learner.learn
    online, rows = OnlineModel.load(engine, settings.snapshot_dir), stored_rows(engine)
    record(engine, [{"user_id": "ua1", "item_id": "b1"}])

    def learn_and_rewind(*arguments):
        learn(*arguments)
        sql(engine, f"DELETE FROM foldin.changes WHERE seq > {before.head}")

    monkeypatch.setattr(Learner, "learn", learn_and_rewind)
    with pytest.raises(LostPosition):
        online.step(Lease(engine, write(engine, training.take_lease)))

    assert (status(engine).learned, stored_rows(engine)) == (before.learned, rows)


def test_a_model_that_a_restore_has_undone_is_trained_again_and_not_published(engine, settings):
    first, undone = open_shop(engine, settings), []

    def rewind_once(stage, done, total):
        if (stage, done) == ("publishing", 1) and not undone:
            undone.extend(
                sql(engine, f"DELETE FROM foldin.snapshots WHERE id <> '{first.snapshot}' RETURNING id")
            )

    after = train(engine, settings, from_scratch=True, progress=rewind_once)

    assert len(undone) == 1
    assert load_snapshot(engine, settings.snapshot_dir).generation == after.generation > first.generation


def test_a_deposed_leader_cannot_write(engine):
    old = Lease(engine, write(engine, training.take_lease))
    assert write(engine, training.take_lease) is None
    sql(engine, "UPDATE foldin.training SET heartbeat = now() - interval '6 s'")
    assert write(engine, training.take_lease) == old.fencing_token + 1

    with pytest.raises(training.Deposed), old.write() as conn:
        items.write_items(conn, [{"id": "a"}])

    assert write(engine, items.count_items) == 0


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: bytes(b ^ 1 for b in data)])
def test_a_damaged_snapshot_file_is_fetched_again(engine, settings, damage):
    open_shop(engine, settings)
    vectors = load_snapshot(engine, settings.snapshot_dir).scorer.vectors.copy()
    (path,) = settings.snapshot_dir.glob("*.snapshot")

    path.write_bytes(damage(path.read_bytes()))

    np.testing.assert_array_equal(load_snapshot(engine, settings.snapshot_dir).scorer.vectors, vectors)


def test_a_model_of_another_format_is_refused(engine, settings):
    open_shop(engine, settings)
    sql(engine, "UPDATE foldin.snapshots SET format = format + 1")

    with pytest.raises(FoldinError, match=f"has format {FORMAT + 1}"):
        load_snapshot(engine, settings.snapshot_dir)


def test_old_generations_snapshots_and_log_entries_are_pruned(engine, settings, monkeypatch):
    monkeypatch.setattr(housekeeping, "LOG_GRACE_SECONDS", 0)
    open_shop(engine, settings)
    for _ in range(2):
        last = train(engine, settings, from_scratch=True)

    kept = sql(engine, "SELECT DISTINCT generation FROM foldin.embeddings ORDER BY 1")
    assert kept == [(last.previous,), (last.generation,)]
    assert sql(engine, "SELECT DISTINCT snapshot FROM foldin.snapshot_parts") == [(last.snapshot,)]
    assert sql(engine, "SELECT min(seq) FROM foldin.changes") == [(last.built.seq,)]
    assert len(history(load_snapshot(engine, settings.snapshot_dir).corpus, "ua1")) == 12


def test_retention_expires_old_interactions(engine, settings):
    ages = {"old": timedelta(days=31), "recent": timedelta(days=29)}
    record(
        engine,
        [{"user_id": "u", "item_id": i, "timestamp": datetime.now(UTC) - age} for i, age in ages.items()],
    )

    after = train(engine, settings.model_copy(update={"retention_days": 30}))

    assert after.totals.stored == 1
    assert history(load_snapshot(engine, settings.snapshot_dir).corpus, "u") == ["recent"]


def test_what_placements_served_expires_by_its_own_setting(engine, settings):
    days = [datetime.now(UTC).date() - timedelta(days=age) for age in (12, 8)]
    for day in days:
        write(engine, served.add_partition, day)

    train(engine, settings.model_copy(update={"served_retention_days": 10}))

    tables = write(engine, table_names)
    assert [day.strftime(served.PARTITION_NAME) in tables for day in days] == [False, True]


def test_a_process_that_froze_while_fetching_a_snapshot_holds_up_no_other(engine, settings):
    published = open_shop(engine, settings)

    with exclusively(settings.snapshot_dir / "lock"):
        assert load_snapshot(engine, settings.snapshot_dir).id == published.snapshot
