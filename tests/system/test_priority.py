import os
import signal
import sys

import pytest

from foldin.progress import quiet
from foldin.system import priority
from foldin.system.worker import ChildDied, ChildWorker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has SCHED_IDLE")


def policy(progress):
    return os.sched_getscheduler(0)


def spin_while_idle(progress):
    while os.sched_getscheduler(0) == os.SCHED_IDLE:
        pass
    return "finished"


def die(progress):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.setattr(priority, "TICK_SECONDS", 0.02)
    worker = ChildWorker("os")
    assert worker.call(policy, progress=quiet) != os.SCHED_IDLE
    priority.use_idle_time_only(worker)
    yield worker
    worker.kill()


def test_starved_work_starts_again_at_the_usual_priority(worker, monkeypatch):
    assert worker.call(policy, progress=quiet) == os.SCHED_IDLE
    monkeypatch.setattr(priority, "STARVED_SECONDS", 0.1)
    monkeypatch.setattr(priority, "_cpu_seconds", lambda _: 0.0)

    assert priority.call_to_the_end(worker, spin_while_idle, progress=quiet) == "finished"


def test_a_child_that_dies_of_another_cause_is_reported(worker, monkeypatch):
    monkeypatch.setattr(priority, "STARVED_SECONDS", 3_600)

    with pytest.raises(ChildDied, match="signal 9"):
        priority.call_to_the_end(worker, die, progress=quiet)
