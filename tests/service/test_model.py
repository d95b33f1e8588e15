"""Training, as callers see it."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

from foldin import deadline, replica
from foldin.ranking import answers
from foldin.service.state.rwlock import RWLock
from foldin.service.state.slow_queries import Slots
from foldin.store import log
from tests.service.checks import problem
from tests.serving import serving
from tests.shop import shop_interactions, shop_items
from tests.waiting import wait_for


def test_the_state_follows_the_work(served):
    def summary():
        model = served.model()
        return [model[name] for name in ("state", "pending", "users", "items", "interactions")]

    assert summary() == ["idle", 0, 0, 0, 0]
    served.open_shop(train=False)
    assert summary() == ["stalled", 480, 40, 60, 480]
    served.train()
    assert summary() == ["idle", 0, 40, 60, 480]
    assert served.model()["trained_at"].endswith("Z")


def test_a_retrain_is_due_from_its_202_and_can_be_rolled_back(served):
    first = served.open_shop().model()
    problem(served.post("/model/rollback"), 409)

    accepted = served.post("/model/retrain")

    assert (accepted.status_code, accepted.json()["state"]) == (202, "stalled")
    served.train()
    assert served.model()["version"] != first["version"]
    assert served.model()["previous_generation"] == first["generation"]
    assert served.post("/model/rollback", json={}).status_code == 202
    served.train()
    assert served.model()["generation"] == first["generation"]


def test_the_old_model_serves_new_writes_until_the_swap_and_is_not_idle(served, monkeypatch):
    old = served.open_shop().model()["generation"]
    may_load, open_published = threading.Event(), replica.open_published

    def held_back(conn, folder, **options):
        snapshot = open_published(conn, folder, **options)
        if threading.current_thread().name.startswith("AnyIO"):  # the service's, not the trainer's
            may_load.wait()
        return snapshot

    monkeypatch.setattr(replica, "open_published", held_back)
    with ThreadPoolExecutor() as pool:
        trained = pool.submit(served.train, from_scratch=True)
        try:
            wait_for(lambda: served.model()["previous_generation"] and not served.model()["trainer_alive"])
            served.delete("/items/a0")
            assert served.ranking(candidates=["a0", "a1"]) == ["a1"]
            assert (served.model()["generation"], served.model()["state"]) == (old, "training")
        finally:
            may_load.set()
        trained.result()

    assert served.model()["generation"] != old
    assert served.ranking(candidates=["a0", "a1"]) == ["a1"]


@pytest.fixture
def freed_by(served):
    """Gets the name of the thread that frees the served snapshot's events, with the collector turned off."""
    threads, pool = [], served.open_shop().service.live.snapshot.corpus.sequences.pool
    weakref.finalize(pool.items, lambda: threads.append(threading.current_thread().name))
    del pool
    gc.disable()
    yield threads
    gc.enable()


def test_queries_that_failed_or_made_way_do_not_keep_a_retired_snapshot(served, freed_by, monkeypatch):
    served.put("/placements/like", json={"ranking": "similar"}).raise_for_status()
    problem(served.get("/similar?item_id=unknown&explain=true"), 404)
    problem(served.get("/similar?item_id=unknown"), 404)
    problem(served.post("/placements/like/preview", json={"item_ids": ["unknown"]}), 404)
    problem(served.post("/placements/like/ranking", json={"item_ids": ["unknown"], "n": 500}), 404)

    def interrupted(snapshot, query):
        raise deadline.Interrupted

    monkeypatch.setattr(answers, "rank", interrupted)
    problem(served.get("/recommend?explain=true"), 503)
    monkeypatch.undo()

    served.train(from_scratch=True)

    wait_for(lambda: freed_by, 10)
    assert freed_by[0].startswith("uvloop")  # one of the executor's threads


def test_a_snapshot_that_lost_its_place_in_the_log_is_freed(served, freed_by, monkeypatch):
    def lost(conn, position):
        monkeypatch.undo()
        raise log.LostPosition(position)

    monkeypatch.setattr(log, "fetch", lost)
    served.delete("/items/a0")

    wait_for(lambda: freed_by, 10)
    assert freed_by[0].startswith("uvloop")


def test_a_query_that_outlasts_its_snapshot_does_not_free_it_on_the_event_loop(served, freed_by, monkeypatch):
    served.put("/placements/row", json={"ranking": "popular"}).raise_for_status()
    live = served.service.live
    old, take = live.snapshot.id, Slots.take

    @asynccontextmanager
    async def take_after_the_swap(slots, preferred):
        monkeypatch.undo()
        while live.snapshot.id == old:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        async with take(slots, preferred):
            yield

    monkeypatch.setattr(Slots, "take", take_after_the_swap)
    with ThreadPoolExecutor() as pool:
        preview = pool.submit(served.store, "/placements/row/preview", {})
        wait_for(lambda: Slots.take is take)
        served.train(from_scratch=True)

        assert preview.result()["items"]
    wait_for(lambda: freed_by, 10)
    assert freed_by[0].startswith("uvloop")


def test_a_brand_first_seen_after_training_is_learned_with_no_retrain(served):
    generation = served.open_shop().model()["generation"]
    served.store("/items", [{"id": f"new{k}", "features": {"brand": "Nova"}} for k in range(6)])

    for k in range(5):
        served.store(
            "/interactions", [{"user_id": f"ub{user}", "item_id": f"new{k}"} for user in range(k, k + 8)]
        )
    served.train()

    old_items = {"brand": {"$exists": False}}
    assert served.model()["generation"] == generation
    assert {id[0] for id in served.ranking("/similar", item_id="new5", filter=old_items)} == {"b"}


def test_a_restart_leaves_the_answers_as_they_were(settings):
    def answers(served):
        asked = [("/recommend", {"user_id": id}) for id in ("ua0", "ub3", "late", "nobody")]
        asked += [("/similar", {"item_id": id}) for id in ("a0", "fresh")]
        return [served.store(path, query) for path, query in asked]

    with serving(settings) as served:
        served.open_shop()
        served.store("/interactions", shop_interactions(users=2, seed=1))
        served.train()
        served.store("/items", {"id": "fresh", "features": {"category": "b"}})
        served.store("/interactions", {"user_id": "late", "item_id": "fresh"})
        served.delete("/items/a5")
        before = answers(served)

    with serving(settings) as served:
        assert answers(served) == before


def test_a_write_reaches_another_replica(served, serve):
    other = serve()

    served.store("/items", shop_items(2))

    wait_for(lambda: sorted(other.ranking()) == ["a0", "b0"])


def test_applying_waits_for_running_queries_and_later_ones_wait_for_it():
    order = []

    async def read(lock, name):
        def make_way():
            order.append(f"{name}?")

        await lock.begin_reading(make_way)
        order.append(f"+{name}")
        await asyncio.sleep(0)
        order.append(f"-{name}")
        lock.end_reading(make_way)

    async def write(lock):
        async with lock.writing():
            order.append("+apply")
            await asyncio.sleep(0)
            order.append("-apply")

    async def race():
        lock = RWLock()
        await asyncio.gather(read(lock, "early"), write(lock), read(lock, "late"))

    asyncio.run(race())

    assert " ".join(order) == "+early early? -early +apply -apply +late -late"
