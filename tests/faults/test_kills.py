import random
import signal
import time
from collections import Counter
from contextlib import suppress

import httpx
import psutil
import psycopg
import pytest

from foldin.postgres import embedded
from foldin.postgres.cluster import Cluster
from tests.faults.writers import Writers, assert_stored_once_and_learned
from tests.waiting import alive, wait_for

VICTIMS = ("serve", "train", "build", "postgres", "everything")


def kill(victim, up, cluster):
    """Wait for the victim to exist, since it may be coming back from the round before."""
    finders = {"postgres": cluster.postmaster, "everything": cluster.postmaster, "build": up.build_process}
    process = wait_for(finders.get(victim, lambda: up.child(victim)), 300)
    doomed = [process]
    if victim == "everything":
        up.send_signal(signal.SIGSTOP)  # so that it starts nothing while its processes are listed
        doomed += [*process.children(), *up.descendants(), psutil.Process(up.pid)]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not any(map(alive, doomed)))


def a_build_is_running(api, cluster):
    """If none is, and none is due, this asks for one."""
    with suppress(psycopg.OperationalError, httpx.TransportError), psycopg.connect(cluster.url()) as conn:
        building, asked = conn.execute("SELECT building, requested > served FROM foldin.training").fetchone()
        if not (building or asked):
            api.post("/model/retrain", json={})
        return building


def wait_for_learning(api):
    version = wait_for(api.model)["version"]
    wait_for(lambda: api.model().get("version", version) != version, 300)


@pytest.mark.parametrize(
    "victims",
    [
        pytest.param(VICTIMS, id="each once"),
        *(
            pytest.param(
                random.Random(0).sample(
                    VICTIMS, 10 * tens, counts=[tens * share for share in (3, 2, 2, 2, 1)]
                ),
                id=f"{10 * tens} rounds",
                marks=[pytest.mark.long, pytest.mark.timeout(3600)],
            )
            for tens in (1, 10)
        ),
    ],
)
def test_no_acknowledged_event_is_lost_to_kill_9(machine, victims):
    rng = random.Random(0)
    up, api = machine.listen("up")
    api.open_shop()
    cluster = Cluster(machine.data_dir)
    with Writers(api.port) as writers:
        for victim in victims:
            if victim == "train" and rng.random() < 0.7:  # let it get its lease back, and be hit at work
                wait_for_learning(api)
            if rng.random() < 0.3:
                with suppress(httpx.TransportError):
                    api.post("/model/retrain", json={})
            time.sleep(rng.random())
            if victim == "build":
                wait_for(lambda: a_build_is_running(api, cluster), 300)
            kill(victim, up, cluster)
            if victim == "everything":
                up.wait()
                up = machine.foldin("up", "--port", api.port)
            # Otherwise the next kill comes in the middle of this one's recovery.
            if rng.random() < 0.8:
                writers.wait_for_a_write()
            assert up.poll() is None
    assert writers.unanswered, "the kills did interrupt the writers"
    with embedded(machine.data_dir) as database_url:
        assert_stored_once_and_learned(writers.acknowledged, database_url, api)
    print(f"kills survived: {len(victims)} {dict(Counter(victims))}")
