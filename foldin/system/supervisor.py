"""Child processes that are started again when they die, and never outlive their parent."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from foldin.errors import MISTAKE, FoldinError

POLL_SECONDS = 0.1
# A child that dies younger than this is in trouble: each new attempt waits longer, up to a limit.
YOUNG_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 5.0


class Stopped(BaseException):
    """A signal has asked for everything to stop."""


class Child:
    """A foldin command in a process group of its own, so that its workers end with it."""

    def __init__(self, command: str, environment: Mapping[str, str], grace_seconds: float) -> None:
        self.command = command
        self.environment = {**os.environ, **environment}
        self.grace_seconds = grace_seconds
        self.pause = 0.0
        self.restart_at: float | None = None
        self._spawn()

    def _spawn(self) -> None:
        # The guard kills its group when its input closes, which the kernel sees to even if we are killed.
        self.guard = subprocess.Popen(
            ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -KILL 0"],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "foldin", self.command],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            process_group=self.guard.pid,
        )
        self.started = time.monotonic()

    def revive(self) -> None:
        """Call often. Starts the command again if it has died."""
        now = time.monotonic()
        if self.restart_at is None and (code := self.process.poll()) is not None:
            self.kill()
            young = now - self.started < YOUNG_SECONDS
            self.pause = min(2 * self.pause + POLL_SECONDS, LONGEST_PAUSE_SECONDS) if young else 0.0
            self.restart_at = now + self.pause
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            with suppress(OSError):  # the log may be on a full disk
                print(f"`foldin {self.command}` {how}; starting it again", file=sys.stderr)
        if self.restart_at is not None and now >= self.restart_at:
            self.restart_at = None
            self._spawn()

    def kill(self) -> None:
        if self.guard.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.guard.pid, signal.SIGKILL)
            self.guard.communicate()
        self.process.wait()


class Supervisor:
    def __init__(self) -> None:
        self.children: list[Child] = []
        self._signalled = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._note_signal)

    def _note_signal(self, *_: object) -> None:
        # An exception raised here could land in a finaliser or a library's clean-up, and be lost.
        self._signalled = True

    def check_signals(self) -> None:
        if self._signalled:
            raise Stopped

    def start(self, command: str, environment: Mapping[str, str], grace_seconds: float) -> None:
        self.check_signals()
        self.children.append(Child(command, environment, grace_seconds))

    def wait_until(self, ready: Callable[[], bool]) -> None:
        """Supervise a start. A child that refuses its settings would do so again, so that ends it."""
        while not ready():
            self.check_signals()
            for child in self.children:
                if child.process.poll() == MISTAKE:
                    raise FoldinError(f"`foldin {child.command}` could not start")
                child.revive()
            time.sleep(POLL_SECONDS)

    def run_until_stopped(self) -> None:
        while not self._signalled:
            for child in self.children:
                child.revive()
            time.sleep(POLL_SECONDS)

    def close(self) -> None:
        asked = time.monotonic()
        for child in self.children:
            child.process.terminate()
        for child in self.children:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(asked + child.grace_seconds - time.monotonic())
            child.kill()
