import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import psycopg
import pytest

from foldin.postgres import embedded
from tests.faults.writers import Writers, assert_stored_once_and_learned
from tests.waiting import wait_for

CLICK = {"user_id": "newcomer", "item_id": "a1", "id": "click-1"}


def stored_model(cluster):
    with psycopg.connect(cluster.url()) as conn:
        return conn.execute("SELECT * FROM foldin.embeddings ORDER BY generation, key").fetchall()


@pytest.fixture
def shop(machine, new_cluster):
    """An API and a trainer that nothing would restart: they must ride out the fault themselves."""
    cluster = new_cluster()
    trainer = machine.foldin("train", "--database-url", cluster.url())
    server, api = machine.listen("serve", "--database-url", cluster.url())
    api.open_shop()
    yield cluster, api
    assert (trainer.poll(), server.poll()) == (None, None)


def test_rankings_go_on_while_postgres_is_frozen_or_dead_and_writes_resume_after(shop):
    cluster, api = shop
    before = api.recommend(user_id="ua0")

    postmaster = cluster.postmaster()
    postmaster.suspend()
    processes = [postmaster, *postmaster.children()]

    for how in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(how)
        time.sleep(0.5)  # long enough for both processes to meet the outage
        refusal = api.post("/interactions", json=CLICK)
        print(f"\n503 in {refusal.elapsed.total_seconds() * 1000:.0f} ms after {how.name}")
        assert (refusal.status_code, refusal.headers["content-type"]) == (503, "application/problem+json")
        assert api.recommend(user_id="ua0") == before
        assert api.ready(), "a load balancer must keep sending rankings here"

    cluster.start()
    wait_for(lambda: api.try_to_store("/interactions", CLICK))
    assert api.settle()["interactions"] == 481
    assert "a1" not in api.recommend(user_id="newcomer", n=100)


def test_running_processes_follow_a_restore_to_a_new_cluster_or_in_place(shop, new_cluster, tmp_path, foldin):
    cluster, api = shop
    answer, model = api.store("/recommend", {"user_id": "ua0"}), stored_model(cluster)
    assert foldin("backup", "dump", "--database-url", cluster.url())[0] == 0
    api.store("/items", {"id": "after-the-dump", "features": {"category": "a"}})
    api.store("/interactions", {"user_id": "ua0", "item_id": answer["items"][0]["id"]})
    api.settle()

    restored = new_cluster()
    assert foldin("restore", "dump", "--database-url", restored.url())[0] == 0
    assert model
    assert stored_model(restored) == model
    restored.stop()
    cluster.stop()
    cluster.files.rename(tmp_path / "discarded")
    restored.files.rename(cluster.files)
    cluster.start()

    wait_for(lambda: api.store("/recommend", {"user_id": "ua0"}) == answer)
    assert "after-the-dump" not in api.recommend(n=100)
    wait_for(lambda: api.try_to_store("/interactions", CLICK))
    assert api.settle()["interactions"] == 481
    api.store("/interactions", {"user_id": "newcomer", "item_id": "a2"})  # a lone event teaches nothing
    api.settle()
    assert stored_model(cluster) != model, "training goes on"

    assert foldin("restore", "dump", "--force", "--database-url", cluster.url())[0] == 0
    wait_for(lambda: api.store("/recommend", {"user_id": "newcomer"})["source"] == "popular")
    wait_for(lambda: api.try_to_store("/interactions", CLICK))
    assert api.settle()["interactions"] == 481


@pytest.fixture
def small_disk(machine):
    machine.data_dir.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m,mode=0700", "tmpfs", machine.data_dir]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield machine.data_dir
    subprocess.run(["umount", "--lazy", machine.data_dir], check=True)


def fill(path):
    with path.open("ab", buffering=0) as ballast, suppress(OSError):
        while True:
            ballast.write(bytes(4096))


@pytest.mark.long
@pytest.mark.parametrize("bulk", [False, True], ids=["tables", "write-ahead log"])
def test_a_full_disk_gives_errors_and_corrupts_nothing(machine, small_disk, bulk):
    up, api = machine.listen("up")
    api.open_shop()
    with embedded(small_disk) as url:
        with psycopg.connect(url, autocommit=True) as conn, Writers(api.port, pause=0.01) as writers:
            writers.wait_for_a_write()
            fill(small_disk / "ballast")
            api.post("/model/retrain", json={})
            if bulk:  # Postgres cannot go on without its log, and goes down
                with suppress(psycopg.OperationalError):
                    while True:
                        conn.execute("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 1000000))")
            for _ in range(50):
                fill(small_disk / "ballast")
                assert len(api.recommend(user_id="ua0")) == 10
                time.sleep(0.2)
            wait_for(lambda: writers.unanswered)
            os.unlink(small_disk / "ballast")
            writers.wait_for_a_write()
        assert_stored_once_and_learned(writers.acknowledged, url, api)
        api.store("/model/retrain", {})
        assert not api.settle().get("error")
        up.terminate()
        assert up.wait() == 0
