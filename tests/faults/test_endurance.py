import statistics
import time
from contextlib import suppress

import numpy as np
import psycopg
import pytest

from foldin.postgres import embedded
from tests.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

SOAK_SECONDS = 20 * 60
TASTES = 10
ALL_BUT_EVENTS = """
    SELECT sum(pg_total_relation_size(relid))::bigint
    FROM pg_stat_user_tables WHERE relname != 'interactions'"""


def items(count):
    return [{"id": str(item), "features": {"taste": f"t{item % TASTES}"}} for item in range(count)]


def events(rng, count, users, per_taste):
    """User `u13` likes items 3, 13, 23 and so on, the first ones most."""
    chosen = rng.integers(users, size=count)
    liked = (per_taste * rng.random(count) ** 3).astype(int) * TASTES + chosen % TASTES
    return [{"user_id": f"u{user}", "item_id": str(item)} for user, item in zip(chosen, liked, strict=True)]


def median_milliseconds(api, user):
    answers = [api.post("/recommend", json={"user_id": user}).raise_for_status() for _ in range(300)]
    return 1000 * statistics.median(answer.elapsed.total_seconds() for answer in answers)


def shared(lists, others):
    return np.mean([len(set(one) & set(other)) / 10 for one, other in zip(lists, others, strict=True)])


def test_a_user_with_a_million_events_barely_moves_the_lists_of_others(machine):
    rng = np.random.default_rng(0)
    _, api = machine.listen("up")
    wait_for(api.ready)
    api.store("/items", items(10_000))
    for _ in range(4):
        api.store("/interactions", events(rng, 10_000, users=2_000, per_taste=1_000))

    def retrained_lists():
        api.store("/model/retrain", {})
        api.settle(900)
        return [api.recommend(user_id=f"u{user}") for user in range(200)]

    before, popular, usual = retrained_lists(), api.recommend(), median_milliseconds(api, "u0")
    api.store("/interactions", events(rng, 10, users=2_000, per_taste=1_000))
    undisturbed = shared(before, retrained_lists())

    for _ in range(100):  # half crawls the whole catalogue, and half hammers one obscure item
        crawled = [*rng.integers(10_000, size=5_000).tolist(), *[9_999] * 5_000]
        api.store("/interactions", [{"user_id": "crawler", "item_id": str(item)} for item in crawled])
    after = retrained_lists()

    print(
        f"\nshare of each top 10 kept: {shared(before, after):.2f}; by a retrain alone: {undisturbed:.2f}"
        f"\nmedian ms before: {usual:.2f}, after: {median_milliseconds(api, 'u0'):.2f}, "
        f"for the crawler: {median_milliseconds(api, 'crawler'):.2f}"
    )
    assert api.model()["interactions"] == 1_040_010
    assert shared(before, after) >= undisturbed - 0.1
    assert shared([popular], [api.recommend()]) >= 0.8
    assert not any("9999" in ranking for ranking in [*after, api.recommend()])


def snapshot_bytes(data_dir):
    total = 0
    for path in data_dir.glob("snapshots/*"):
        with suppress(FileNotFoundError):  # it has just been replaced
            total += path.stat().st_size
    return total


def test_a_soak_shows_no_growth_beyond_the_events_themselves(machine):
    """Events, stock changes and rankings never stop, and a new generation is asked for twice a minute."""
    rng = np.random.default_rng(0)
    up, api = machine.listen("up")
    wait_for(api.ready)
    api.store("/items", items(400))
    api.store("/interactions", events(rng, 10_000, users=300, per_taste=40))
    api.settle()
    server, trainer = up.child("serve"), up.child("train")

    samples = []
    with embedded(machine.data_dir) as url, psycopg.connect(url, autocommit=True) as conn:
        started = time.monotonic()
        for second in range(SOAK_SECONDS):
            for _ in range(5):
                api.store("/interactions", events(rng, 10, users=300, per_taste=40))
                for user, item in rng.integers(300, size=(2, 2)).tolist():
                    api.recommend(user_id=f"u{user}", filter={"stock": {"$ne": second}})
                    api.store("/similar", {"item_id": str(item)})
            api.patch(f"/items/{second % 400}", json={"attributes": {"stock": second}}).raise_for_status()
            if second % 30 == 0:
                api.store("/model/retrain", {})
            if second % 5 == 0:
                samples.append(
                    (
                        server.memory_info().rss,
                        trainer.memory_info().rss,
                        conn.execute(ALL_BUT_EVENTS).fetchone()[0],
                        snapshot_bytes(machine.data_dir),
                    )
                )
            time.sleep(max(started + second + 1 - time.monotonic(), 0))
        (generations,) = conn.execute("SELECT count(*) FROM foldin.generations").fetchone()

    quarters = np.median(np.reshape(samples, (4, -1, 4)), axis=1) / 2**20
    for name, sizes in zip(("API", "trainer", "other tables", "snapshot files"), quarters.T, strict=True):
        print(f"\n{name}, MiB in each quarter: {sizes.round(1)}", end="")
    assert api.settle()["interactions"] == 10_000 + 50 * SOAK_SECONDS
    assert generations <= 2
    assert all(quarters[3, :2] <= 1.03 * quarters[1, :2]), "memory"
    # Growth in step with the events would make the last quarter 1.4 times the third.
    assert all(quarters[3, 2:] <= 1.2 * quarters[2, 2:]), "storage"
