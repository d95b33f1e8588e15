import multiprocessing
import os
import signal
import subprocess
import sys

import pytest

from foldin.batch import mapper
from foldin.batch.forking import CAN_FORK
from foldin.errors import InvalidInput, Unavailable

pytestmark = pytest.mark.skipif(not CAN_FORK, reason="workers are forked only on Linux")
SLEEPERS = """
import os, time
from foldin.batch import mapper
def sleep(_, seconds):
    if seconds:
        os.write(1, f"{os.getpid()}\\n".encode())
    time.sleep(seconds)
with mapper(processes=2) as run:
    list(run(sleep, None, [0, 600, 600]))
"""
STOPPED_EARLY = """
import multiprocessing
from foldin.batch import mapper
with mapper(processes=2) as run:
    for _ in range(15):
        results = run(lambda size, _: bytes(size), 1_000_000, range(100))
        for _ in range(3):
            next(results)
        results.close()
    assert not multiprocessing.active_children()
    left_open = run(lambda size, _: bytes(size), 1_000_000, range(100))
    next(left_open), next(left_open)
"""


def work(offset, task):
    if task == "refuse":
        raise InvalidInput("no such field", "filter")
    if task == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return offset + task, os.getpid()


def test_results_come_in_order_from_other_processes():
    with mapper(processes=2) as run:
        results, processes = zip(*run(work, 100, range(20)), strict=True)

    assert results == tuple(range(100, 120))
    assert os.getpid() not in processes[1:]


@pytest.mark.parametrize(("task", "error"), [("refuse", InvalidInput), ("die", Unavailable)])
def test_a_task_that_fails_ends_the_job_with_its_cause(task, error):
    with mapper(processes=2) as run, pytest.raises(error):
        list(run(work, 0, [0, 1, task, 3]))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_busy_workers_end_with_their_parent(ending):
    with subprocess.Popen([sys.executable, "-c", SLEEPERS], stdout=subprocess.PIPE) as parent:
        workers = {parent.stdout.readline() for _ in range(2)}
        parent.send_signal(ending)

        # The pipe is closed only when no process holds it.
        assert parent.communicate(timeout=60)[0] == b""
    assert len(workers) == 2


def test_a_job_that_is_stopped_while_a_worker_sends_its_result_ends():
    subprocess.run([sys.executable, "-c", STOPPED_EARLY], timeout=60, check=True)


def test_a_worker_that_is_killed_while_it_sends_its_result_ends_the_job():
    with mapper(processes=2) as run:
        results = run(lambda _, task: task, None, [bytes(5_000_000)] * 9)
        assert next(results) == next(results)
        for worker in multiprocessing.active_children():
            worker.kill()

        with pytest.raises(Unavailable):
            list(results)
