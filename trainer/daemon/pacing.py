"""When to act on work that is due, given how fast writes are coming in."""

import math

from foldin.store.training import Training

QUIET_SECONDS = 0.5
PAUSE_SECONDS = 0.15  # longer than the gaps between the group commits of a steady stream
STEP_SECONDS = 1.0  # between steps under steady writes, since each step rewrites the popular rows
FLOOD_PER_SECOND = 10_000
FLOOD_LAG_SECONDS = 30
LONGEST_WAIT_SECONDS = 600


class Pacing:
    def __init__(self) -> None:
        self._now = -math.inf  # by the monotonic clock, like the times below
        self._written = -1
        self._written_at = self._flooded_at = self._stepped_at = -math.inf
        self._window = (-math.inf, 0)  # when the current measurement of the rate began, and the count then
        self._due_at = math.inf

    def observe(self, status: Training, now: float) -> None:
        self._now = now
        written = status.totals.arrived + status.totals.edits
        if written != self._written and self._written >= 0:
            self._written_at = self._now
        self._written = written
        began, before = self._window
        if self._now - began >= 1:
            if (written - before) / (self._now - began) > FLOOD_PER_SECOND:
                self._flooded_at = self._now
            self._window = (self._now, written)

    def _is_quiet(self) -> bool:
        return self._now - self._written_at >= QUIET_SECONDS

    def _is_flooded(self) -> bool:
        return self._now - self._flooded_at <= 2 and not self._is_quiet()

    def may_step(self, status: Training) -> bool:
        """An online step starts at once if writes have paused, and otherwise on a timer."""
        # A bulk load that outweighs the history is left to the generation that it has made due.
        if status.generation_due and status.pending > max(status.totals.stored / 2, FLOOD_PER_SECOND):
            return False
        # Learning in step with a backfill would halve its rate, so steps are then fewer and larger.
        if self._is_flooded() and status.lag_seconds < FLOOD_LAG_SECONDS:
            return False
        paused = self._now - self._written_at >= PAUSE_SECONDS
        if paused or self._now - self._stepped_at >= STEP_SECONDS:
            self._stepped_at = self._now
            return True
        return False

    def may_build(self, status: Training) -> bool:
        """A build starts at once if writes have paused, and after a delay if they are steady or a flood."""
        self._due_at = min(self._due_at, self._now)
        waited, rest = self._now - self._due_at, 3 * (status.built.seconds if status.built else 0)
        steady = waited >= max(rest, 3) and not self._is_flooded()
        return self._is_quiet() or steady or waited > max(rest, LONGEST_WAIT_SECONDS)

    def build_started(self) -> None:
        self._due_at = math.inf
