import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from foldin.store import migrate, transaction
from foldin.store.training import read_training
from tests.faults.writers import Writers, assert_stored_once_and_learned
from tests.processes import Api, free_port
from tests.waiting import wait_for


@pytest.fixture
def database_url(new_database):
    """A blank database, reached by a role that may create a schema and nothing more."""
    url, role = new_database("template0"), f"role_{uuid4().hex}"
    with psycopg.connect(url) as conn:
        conn.execute(f"CREATE ROLE {role} LOGIN; GRANT CREATE ON DATABASE {conn.info.dbname} TO {role}")
    return make_conninfo(url, user=role)


def training(engine):
    with transaction(engine) as conn:
        return read_training(conn)


def test_a_standby_replaces_a_frozen_trainer_and_nothing_is_lost(machine, engine, database_url):
    migrate(engine)
    leader = machine.foldin("train", "--database-url", database_url)
    _, api = machine.listen("serve", "--database-url", database_url)
    wait_for(lambda: training(engine).live)
    standby = machine.foldin("train", "--database-url", database_url)
    api.open_shop()
    first = training(engine).fencing_token

    with Writers(api.port) as writers:
        writers.wait_for_a_write()
        assert training(engine).fencing_token == first, "a standby leaves a live leader alone"
        leader.send_signal(signal.SIGSTOP)
        frozen_at = time.monotonic()
        wait_for(lambda: training(engine).fencing_token > first)
        print(f"\nthe standby took over after {time.monotonic() - frozen_at:.1f} s")
    assert_stored_once_and_learned(writers.acknowledged, database_url, api)

    # The old leader wakes with work that it has not saved, and a model that is out of date.
    settled = training(engine)
    leader.send_signal(signal.SIGCONT)
    time.sleep(1.5)
    woken = training(engine)
    assert (woken.fencing_token, woken.head, woken.generation) == (
        settled.fencing_token,
        settled.head,
        settled.generation,
    )

    standby.terminate()
    assert standby.wait() == 0
    api.store("/interactions", {"user_id": "newcomer", "item_id": "a1"})
    assert api.settle()["pending"] == 0, "the old leader has become the standby"


def answers_of_any_worker(port, query, times=12):
    """A new connection each time, so that the kernel spreads them over the workers."""

    def ask(_):
        with Api(port) as api:
            return api.post("/recommend", json=query).raise_for_status().text

    with ThreadPoolExecutor(4) as pool:
        return set(pool.map(ask, range(times)))


def test_replicas_share_only_postgres(machine, database_url):
    def replica(name):
        return machine.listen(
            "serve", "--workers", 2, "--database-url", database_url, "--data-dir", machine.folder / name
        )

    trainer = machine.foldin("train", "--database-url", database_url)
    doomed, first = replica("first")
    trained = first.open_shop()
    trainer.terminate()
    trainer.wait()

    _, second = replica("second")
    wait_for(second.ready)
    assert second.model()["version"] == trained["version"], (
        "it starts from what is published, with no trainer"
    )
    query = {"user_id": "ua0"}
    assert len(answers_of_any_worker(first.port, query) | answers_of_any_worker(second.port, query)) == 1

    delays = []
    for best in first.recommend(**query)[:5]:
        first.store("/interactions", {"user_id": "ua0", "item_id": best})
        written_at = time.monotonic()
        wait_for(lambda best=best: best not in second.recommend(**query))
        delays.append(time.monotonic() - written_at)
    print(f"\na write reached the other replica within {max(delays):.2f} s")
    wait_for(
        lambda: len(answers_of_any_worker(first.port, query) | answers_of_any_worker(second.port, query)) == 1
    )

    with Writers(first.port, pause=0) as cut_off, Writers(second.port, pause=0, seed=1) as spared:
        cut_off.wait_for_a_write()
        cut_off.retrying = False
        doomed.signal_group(signal.SIGKILL)
        for _ in range(100):
            assert len(second.recommend(**query)) == 10
        spared.wait_for_a_write()
    assert spared.unanswered == 0


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("pgbouncer"), reason="needs pgbouncer")
@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_everything_works_through_pgbouncer(machine, new_cluster, monkeypatch, mode):
    upstream, port = free_port(), free_port()
    # PgBouncer will not run as root, so it may be unable to reach the private socket.
    monkeypatch.setattr(
        "foldin.postgres.cluster.OPTIONS", ("-h", "127.0.0.1", "-k", ".", "-p", str(upstream))
    )
    new_cluster()
    (machine.folder / "pgbouncer.ini").write_text(
        f"""
[databases]
foldin = host=127.0.0.1 port={upstream} user=foldin
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = {mode}
server_round_robin = 1
"""
    )
    machine.run("pgbouncer", *(["--user", "nobody"] if os.geteuid() == 0 else []), "pgbouncer.ini")
    url = f"postgresql://foldin@127.0.0.1:{port}/foldin"
    wait_for(lambda: machine.foldin("migrate", "--database-url", url).wait() == 0)
    up, api = machine.listen("up", "--database-url", url)
    _, replica = machine.listen("serve", "--database-url", url)
    api.open_shop()

    with Writers(api.port) as writers:
        api.store("/model/retrain", {})
        writers.wait_for_a_write()
        up.child("train").kill()
        writers.wait_for_a_write()
    assert_stored_once_and_learned(writers.acknowledged, url, replica)

    exported = machine.folder / "events.parquet"
    assert machine.foldin("export", "interactions", exported, "--database-url", url).wait() == 0
    assert api.delete("/users/ua0").status_code == 204
    assert machine.foldin("import", "interactions", exported, "--database-url", url).wait() == 0
    assert replica.settle()["interactions"] == 480 + len(writers.acknowledged)
