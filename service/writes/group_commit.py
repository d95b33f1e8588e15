"""Group commit: interactions that arrive while one transaction runs share the next."""

import asyncio
from collections import deque
from itertools import accumulate, pairwise
from typing import NamedTuple

from sqlalchemy import Connection

from foldin.data.changes import INTERACTIONS_PER_ENTRY
from foldin.errors import Unavailable
from foldin.schemas.messages import Recorded
from foldin.schemas.weights import Weights
from foldin.service.state.database import Database
from foldin.service.state.live import Live
from foldin.service.writes.batches import RecordBatch, recorded
from foldin.store.interactions import record_interactions

COMMIT_DELAY_SECONDS = 0.002
MOST_DELAYS = 10


class Waiting(NamedTuple):
    batch: RecordBatch
    answer: asyncio.Future[Recorded | Exception]


class GroupCommit:
    def __init__(self, database: Database, live: Live, weights: Weights) -> None:
        self._database, self._live, self._weights = database, live, weights
        self._waiting: deque[Waiting] = deque()
        self._arrived = asyncio.Event()
        self.rankings_came = False

    async def record(self, batch: RecordBatch) -> Recorded:
        """Returns once the batch is committed and served."""
        waiting = Waiting(batch, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        self._arrived.set()
        answer = await waiting.answer
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            group, size = [], 0
            while self._waiting and size < INTERACTIONS_PER_ENTRY:
                group.append(self._waiting.popleft())
                size += len(group[-1].batch.records)
            if not self._waiting:
                self._arrived.clear()
            answers = await self._commit([waiting.batch for waiting in group])
            if not all(isinstance(answer, Exception) for answer in answers):
                await self._live.catch_up()
            for waiting, answer in zip(group, answers, strict=True):
                if not waiting.answer.cancelled():
                    waiting.answer.set_result(answer)
            if size < INTERACTIONS_PER_ENTRY and len(group) + len(self._waiting) > 1:
                await self._delay()

    async def _delay(self) -> None:
        """Lets the next group grow, and for longer while rankings arrive: a commit costs as much as ten."""
        for _ in range(MOST_DELAYS):
            self.rankings_came = False
            await asyncio.sleep(COMMIT_DELAY_SECONDS)
            if not self.rankings_came:
                return

    async def _commit(self, batches: list[RecordBatch]) -> list[Recorded | Exception]:
        def store(conn: Connection) -> list[Recorded | Exception]:
            if len(batches) == 1:
                return [batches[0].store(conn, self._weights)]
            records = [record for batch in batches for record in batch.records]
            new = record_interactions(conn, records, self._weights)
            bounds = accumulate((len(batch.records) for batch in batches), initial=0)
            return [recorded(new[start:stop]) for start, stop in pairwise(bounds)]

        try:
            return await self._database.run(store, queued=False)
        except Exception as error:
            # After Unavailable the commit may have happened, so trying again could store it twice.
            if len(batches) == 1 or isinstance(error, Unavailable):
                return [error] * len(batches)
        # One request is at fault, and halving finds it without failing the others.
        half = len(batches) // 2
        return await self._commit(batches[:half]) + await self._commit(batches[half:])
