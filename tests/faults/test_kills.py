import random
import signal
import time
from collections import Counter
from contextlib import suppress

import httpx
import psutil
import pytest

from foldin.postgres import embedded
from foldin.postgres.cluster import Cluster
from tests.faults.writers import Writers, assert_stored_once_and_learned
from tests.waiting import alive, wait_for

VICTIMS = ("serve", "train", "postgres", "everything")


def kill(victim, up, cluster):
    """Wait for the victim to exist, since it may be coming back from the round before."""
    process = wait_for(
        cluster.postmaster if victim in ("postgres", "everything") else lambda: up.child(victim)
    )
    doomed = [process]
    if victim == "everything":
        up.send_signal(signal.SIGSTOP)  # so that it starts nothing while its processes are listed
        doomed += [*process.children(), *up.descendants(), psutil.Process(up.pid)]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not any(map(alive, doomed)))


def wait_for_learning(api):
    version = wait_for(api.model)["version"]
    wait_for(lambda: api.model().get("version", version) != version, 300)


@pytest.mark.parametrize(
    "victims",
    [
        pytest.param(VICTIMS, id="each once"),
        pytest.param(
            random.Random(0).sample(VICTIMS, 100, counts=(30, 30, 30, 10)),
            id="100 rounds",
            marks=[pytest.mark.long, pytest.mark.timeout(3600)],
        ),
    ],
)
def test_no_acknowledged_event_is_lost_to_kill_9(machine, victims):
    rng = random.Random(0)
    up, api = machine.listen("up")
    api.open_shop()
    with Writers(api.port) as writers:
        for victim in victims:
            if victim == "train" and rng.random() < 0.7:  # let it get its lease back, and be hit at work
                wait_for_learning(api)
            if rng.random() < 0.3:
                with suppress(httpx.TransportError):
                    api.post("/model/retrain", json={})
            time.sleep(rng.random())
            kill(victim, up, Cluster(machine.data_dir))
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
