"""Keeping what was served in a bounded buffer, and storing it in batches."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter
from sqlalchemy import Connection

from foldin import limits
from foldin.service.state.database import Database
from foldin.store.placements import people, served
from foldin.store.placements.people import UserChange
from foldin.store.placements.served import Answer
from foldin.store.placements.turns import take_turn

ANSWERS_PER_WRITE = 20_000
USUAL_ANSWER_BYTES = 256  # of its items' ids; a longer answer counts as several against the limit


class Turn(NamedTuple):
    """One write. Whatever any process stored before `stored_at` has been committed."""

    stored_at: datetime
    changes: list[UserChange]  # since the write before
    erased_at: dict[int, float]  # by user key, on this machine's clock


@dataclass
class Batch:
    """Answers that are kept until a write is known to have stored them."""

    answers: list[Answer]
    cursor: datetime | None  # the time of this process's write before
    attempted: bool = False  # set in a turn, so that even an abandoned write's thread cannot repeat it


def _weight(answer: Answer) -> int:
    return 1 + len(answer.item_ids) // USUAL_ANSWER_BYTES


def _still_wanted(answers: list[Answer], erased_at: dict[int, float]) -> list[Answer]:
    oldest = time.time() - served.LONGEST_DELAY.total_seconds()
    if not erased_at and (not answers or answers[0].served_at > oldest):
        return answers
    return [answer for answer in answers if answer.served_at > erased_at.get(answer.user_key or 0, oldest)]


class Recorder:
    def __init__(self, database: Database, registry: CollectorRegistry) -> None:
        self._database = database
        self._waiting: list[Answer] = []
        self._held = 0  # the weight of what is waiting
        self._sending: Batch | None = None
        self._cursor: datetime | None = None
        self._started = time.monotonic()
        self._stored = Counter("foldin_served_stored", "Placements' answers stored.", registry=registry)
        self._dropped = Counter(
            "foldin_served_dropped",
            "Placements' answers that were not kept, because the buffer was full.",
            registry=registry,
        )

    def __len__(self) -> int:
        return len(self._waiting) + (len(self._sending.answers) if self._sending else 0)

    def add(self, answer: Answer) -> None:
        if self._held < limits.SERVED_BUFFER:
            self._waiting.append(answer)
            self._held += _weight(answer)
        else:
            self._dropped.inc()

    async def flush(self) -> Turn:
        """Store the oldest answers, each exactly once. One call runs at a time."""
        if not (self._sending and self._sending.answers):
            self._sending = Batch(self._waiting[:ANSWERS_PER_WRITE], self._cursor)
            self._keep(self._waiting[ANSWERS_PER_WRITE:])
        batch = self._sending
        turn = await self._database.run(lambda conn: self._write(conn, batch), queued=False)
        self._stored.inc(len(batch.answers))
        self._sending, self._cursor = None, turn.stored_at
        if turn.erased_at:
            self._keep(_still_wanted(self._waiting, turn.erased_at))
        return turn

    def _keep(self, answers: list[Answer]) -> None:
        self._waiting, self._held = answers, sum(map(_weight, answers))

    def _write(self, conn: Connection, batch: Batch) -> Turn:
        """Erasures take turns with writes, so one has either been read here or will delete these rows."""
        stored_at, now = take_turn(conn), time.time()
        cursor = batch.cursor or stored_at - timedelta(seconds=time.monotonic() - self._started)
        changes = people.read_user_changes(conn, cursor)
        # Only ages are compared, so the two machines' clocks need not agree.
        erased_at = {
            change.user_key: now - (stored_at - change.stored_at).total_seconds()
            for change in changes
            if change.into_key is None
        }
        if batch.attempted and (earlier := served.find_answers(conn, batch.answers, cursor)):
            stored_at = earlier
        else:
            batch.attempted = bool(batch.answers)
            served.record_answers(conn, _still_wanted(batch.answers, erased_at), stored_at)
        return Turn(stored_at, [change for change in changes if change.stored_at > cursor], erased_at)
