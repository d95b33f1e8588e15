"""Running foldin's commands as children, and starting each again when it dies."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from foldin.errors import MISTAKE, FoldinError
from foldin.system.child import Child

POLL_SECONDS = 0.1
# If a command dies sooner than this after its start, each restart waits longer, up to a limit.
CRASH_LOOP_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 5.0


class Stopped(BaseException):
    """A signal has asked for everything to stop."""


class Command:
    """One foldin command, kept running."""

    def __init__(self, name: str, environment: Mapping[str, str], grace_seconds: float) -> None:
        self.name, self.environment, self.grace_seconds = name, environment, grace_seconds
        self.pause = 0.0
        self._spawn()

    def _spawn(self) -> None:
        self.child = Child(["foldin", self.name], self.environment)
        self.started = time.monotonic()
        self.restart_at: float | None = None

    def restart_if_dead(self) -> None:
        now = time.monotonic()
        if self.restart_at is None and self.child.process.poll() is not None:
            self.child.kill()
            crashing = now - self.started < CRASH_LOOP_SECONDS
            self.pause = min(2 * self.pause + POLL_SECONDS, LONGEST_PAUSE_SECONDS) if crashing else 0.0
            self.restart_at = now + self.pause
            with suppress(OSError):  # the log may be on a full disk
                print(
                    f"`foldin {self.name}` {self.child.cause_of_death()}; starting it again", file=sys.stderr
                )
        if self.restart_at is not None and now >= self.restart_at:
            self._spawn()


class Supervisor:
    def __init__(self) -> None:
        self.commands: list[Command] = []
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

    def start(self, name: str, environment: Mapping[str, str], grace_seconds: float) -> None:
        self.check_signals()
        self.commands.append(Command(name, environment, grace_seconds))

    def wait_until(self, ready: Callable[[], bool]) -> None:
        """Supervise the start. A command that refuses its settings is not restarted, as it would again."""
        while not ready():
            self.check_signals()
            for command in self.commands:
                if command.child.process.poll() == MISTAKE:
                    raise FoldinError(f"`foldin {command.name}` could not start")
                command.restart_if_dead()
            time.sleep(POLL_SECONDS)

    def run_until_stopped(self) -> None:
        while not self._signalled:
            for command in self.commands:
                command.restart_if_dead()
            time.sleep(POLL_SECONDS)

    def close(self) -> None:
        asked = time.monotonic()
        for command in self.commands:
            command.child.process.terminate()
        for command in self.commands:
            with suppress(subprocess.TimeoutExpired):
                command.child.process.wait(asked + command.grace_seconds - time.monotonic())
            command.child.kill()
