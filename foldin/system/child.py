"""A child process that never outlives its parent."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from foldin.system.memory import release_memory_of

# The guard kills its process group when its input closes. The kernel closes it even if we are killed.
GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -KILL 0")


class Child:
    """Runs `python -m` in a process group of its own, so that whatever it starts ends with it."""

    def __init__(
        self, arguments: Sequence[str], environment: Mapping[str, str] = {}, pass_fds: Sequence[int] = ()
    ) -> None:
        self._killing = threading.Lock()
        self._guard = subprocess.Popen(GUARD, stdin=subprocess.PIPE, process_group=0)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", *arguments],
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            pass_fds=pass_fds,
            process_group=self._guard.pid,
        )

    def kill(self) -> None:
        """End the whole group and wait for the child. Any thread may call this, any number of times."""
        with self._killing:
            if self._guard.returncode is None:  # once the guard is reaped, its id may be another group's
                with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
                    os.killpg(self._guard.pid, signal.SIGKILL)
                if self.process.returncode is None and self.has_idle_policy():
                    release_memory_of(self.process.pid)
                self._guard.communicate()
            self.process.wait()

    def has_idle_policy(self) -> bool:
        with suppress(OSError):
            return sys.platform == "linux" and os.sched_getscheduler(self.process.pid) == os.SCHED_IDLE
        return False

    def cause_of_death(self) -> str:
        code = self.process.returncode
        return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
