"""What starts a new generation, and what a rollback does."""

import numpy as np
import pytest

from foldin.arrays import packing
from foldin.arrays.keys import ITEMS
from foldin.model.shopping import ShoppingNetworks
from foldin.model.shopping.network import repeats_prior
from foldin.progress import quiet
from foldin.replica import load_snapshot
from foldin.store import schedule, training
from foldin.store.facts import items, users
from foldin.store.log import Totals
from foldin.trainer.daemon import builds, housekeeping
from foldin.trainer.daemon.lease import Lease
from tests.shop import shop_interactions, shop_items
from tests.store.writing import record, sql, write
from tests.trainer.daemon.trainers import dated, open_shop, status, stored_rows, train


def roll_back(engine, settings):
    write(engine, training.request_rollback)
    return train(engine, settings)


def rebrand(engine, brand):
    write(engine, items.write_items, [item | {"features": {"brand": brand}} for item in shop_items()])


def test_only_edits_that_can_be_learned_from_bring_a_retrain(engine, settings):
    open_shop(engine, settings)

    for stock in range(3):
        write(engine, items.write_items, [item | {"attributes": {"stock": stock}} for item in shop_items()])
    write(engine, users.put_merges, [(f"visitor{k}", "ua1") for k in range(60)])
    assert not status(engine).generation_due

    rebrand(engine, "Nordlys")
    assert status(engine).generation_due


def test_a_rollback_holds_until_someone_asks_or_the_interactions_double(engine, settings):
    first = open_shop(engine, settings)
    train(engine, settings, from_scratch=True)
    roll_back(engine, settings)

    rebrand(engine, "Nordlys")
    write(engine, users.delete_user, "ub3")
    record(engine, dated(shop_interactions(users=20, seed=1), day=1))
    held = train(engine, settings)
    assert held.generation == first.generation
    assert not schedule.generation_due(held.trained, held.totals, 0, held.now + 7 * schedule.DAY)

    record(engine, dated(shop_interactions(users=20, seed=2), day=2))
    assert status(engine).generation_due


@pytest.mark.parametrize("day", [1, -400], ids=["live", "backfilled"])
def test_the_older_model_learns_what_came_since_it_was_replaced(engine, settings, monkeypatch, day):
    monkeypatch.setattr(housekeeping, "LOG_GRACE_SECONDS", 0)
    first, rows = open_shop(engine, settings), stored_rows(engine)
    train(engine, settings, from_scratch=True)
    write(engine, items.write_items, [{"id": "late"}])
    record(engine, dated([{"user_id": f"ua{k}", "item_id": "late"} for k in range(15)], day))
    train(engine, settings)

    back = roll_back(engine, settings)

    assert (back.generation, back.state) == (first.generation, "idle")
    snapshot = load_snapshot(engine, settings.snapshot_dir)
    late, liked, other = snapshot.scorer.vectors[snapshot.corpus.items.find(ITEMS.keys(["late", "a1", "b1"]))]
    assert np.dot(late, liked) > max(np.dot(late, other), 0)
    assert stored_rows(engine)[ITEMS.key("b1")] == rows[ITEMS.key("b1")], "the rest is the older model's"


def test_the_first_vectors_bring_a_generation_even_if_a_snapshot_reads_them_first(engine, settings):
    first = open_shop(engine, settings)
    write(engine, items.write_items, [item | {"vector": [1.0, 0.0]} for item in shop_items(4)])

    lease = Lease(engine, write(engine, training.take_lease))
    with lease.keep_alive():
        built = builds.build(settings, builds.BuildKind.REFRESH, lease.status(), quiet)
        builds.publish(lease, built, lease.status())
    after = train(engine, settings)

    assert (after.previous, after.state) == (first.generation, "idle")


def test_a_generations_basket_networks_last_through_its_later_snapshots(engine, settings, monkeypatch):
    fitted = ShoppingNetworks(repeats=repeats_prior(had=-1.5))
    monkeypatch.setattr(builds, "fit_shopping", lambda *_: fitted)
    first = open_shop(engine, settings)
    monkeypatch.undo()

    record(engine, dated(shop_interactions(users=10, seed=1), day=1))

    assert train(engine, settings).snapshot != first.snapshot
    served = load_snapshot(engine, settings.snapshot_dir).shopping.networks
    assert packing.dumps(served) == packing.dumps(fitted) != packing.dumps(ShoppingNetworks())


def test_a_snapshot_that_was_asked_for_comes_without_a_new_generation(engine, settings):
    first = open_shop(engine, settings)
    sql(
        engine,
        "UPDATE foldin.training SET built = jsonb_set(built::jsonb, '{at}', to_jsonb(%(at)s))",
        at=first.now - 600,
    )
    assert not status(engine).snapshot_stale

    write(engine, training.request_snapshot)
    after = train(engine, settings)

    assert (after.generation, after.snapshot_stale) == (first.generation, False)
    assert after.snapshot != first.snapshot


def test_the_wait_after_a_failure_doubles_up_to_a_limit():
    failure, waits, now = None, [], 0
    for _ in range(9):
        failure = schedule.next_failure("online_learning", failure, "no", now)
        waits.append(failure.retry_at - now)
        now = failure.retry_at

    assert waits == [0, 1, 1, 2, 4, 8, 16, 32, 60]


def test_an_outage_between_two_failures_does_not_lengthen_the_wait():
    first = schedule.next_failure("training", None, "no", 0)

    assert schedule.next_failure("training", first, "no", schedule.DAY).retry_at == schedule.DAY + 16


def test_a_mark_or_a_backoff_from_a_clock_that_was_ahead_delays_nothing():
    now, next_year = 1e9, 1e9 + 365 * schedule.DAY
    built = schedule.Watermark(5, Totals(arrived=100), 10, at=next_year)

    assert schedule.snapshot_stale(built, Totals(arrived=100, erasures=1), 0, now)
    assert not schedule.backing_off("training", schedule.Failure("no", 2, next_year, next_year + 1), now)
