import os
import signal
import subprocess
import sys
from concurrent.futures import CancelledError

import psutil
import pytest

from foldin.errors import InvalidInput
from foldin.system.worker import ChildDied, ChildFailed, ChildWorker
from tests.waiting import alive, wait_for

PARENT = """
import os, sys
from foldin.system.worker import ChildWorker
worker = ChildWorker("os")
print(worker.call(os.getpid), flush=True)
worker.call(os.system, "sleep 600")
"""


class TooCold(InvalidInput):
    def __init__(self, degrees):
        super().__init__(f"{degrees} degrees is too cold", "degrees")


def refuse(degrees):
    raise TooCold(degrees)


def count_to(total, progress):
    for done in range(total):
        progress(f"step {done}", done, total)
    return total


@pytest.fixture(scope="module")
def worker():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        worker = ChildWorker("os")
        yield worker
        worker.kill()


def test_calls_share_one_child_until_it_dies(worker):
    first = worker.call(os.getpid)
    assert os.getpid() != first == worker.call(os.getpid)

    with pytest.raises(ChildDied, match="killed by signal 9"):
        worker.call(os.kill, first, signal.SIGKILL)

    assert worker.call(os.getpid) != first


def test_an_error_that_callers_act_on_arrives_whole_and_a_bug_with_its_traceback(worker):
    with pytest.raises(TooCold, match=r"^-5 degrees is too cold$") as refused:
        worker.call(refuse, -5)
    with pytest.raises(ChildFailed, match="ZeroDivisionError") as failed:
        worker.call(divmod, 1, 0)

    assert refused.value.field == "degrees"
    assert "Traceback" in failed.value.__notes__[0]


def test_progress_is_relayed_and_can_cancel_a_call_without_costing_the_child(worker):
    seen, child = [], worker.call(os.getpid)

    def stop_at_two(stage, done, total):
        seen.append(done)
        if done == 2:
            raise CancelledError

    assert worker.call(count_to, 2, progress=stop_at_two) == 2
    with pytest.raises(CancelledError):
        worker.call(count_to, 9, progress=stop_at_two)

    assert (seen, worker.call(os.getpid)) == ([0, 1, 0, 1, 2], child)


def test_a_busy_child_and_its_own_children_end_when_the_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        family = [child, *wait_for(child.children)]
        parent.kill()
    wait_for(lambda: not any(map(alive, family)))
