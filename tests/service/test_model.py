"""Training, as callers see it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from foldin import replica
from foldin.service.state.rwlock import RWLock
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

    def held_back(conn, folder):
        snapshot = open_published(conn, folder)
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
