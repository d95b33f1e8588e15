"""Group commit: batches that arrive while one transaction runs share the next."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection

from foldin.data.changes import INTERACTIONS_PER_ENTRY
from foldin.errors import Unavailable
from foldin.service.state.database import Database
from foldin.service.state.live import Live
from foldin.service.writes.batches import Batch

B = TypeVar("B", bound=Batch)

COMMIT_DELAY_SECONDS = 0.002
MOST_DELAYS = 10
# Rankings get a turn of the loop between these, since answering a large group takes many milliseconds.
ANSWERS_PER_TURN = 16


class GroupCommit(Generic[B]):
    def __init__(
        self, database: Database, live: Live, store_together: Callable[[Connection, Sequence[B]], list[Any]]
    ) -> None:
        self._database, self._live, self._store_together = database, live, store_together
        self._waiting: deque[tuple[B, asyncio.Future[Any]]] = deque()
        self._arrived = asyncio.Event()

    async def store(self, batch: B) -> Any:
        """Returns the batch's answer once it is committed and served."""
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((batch, future))
        self._arrived.set()
        answer = await future
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            group, size = [], 0
            while self._waiting and size < INTERACTIONS_PER_ENTRY:
                group.append(self._waiting.popleft())
                size += len(group[-1][0])
            if not self._waiting:
                self._arrived.clear()
            answers = await self._commit([batch for batch, _ in group])
            if not all(isinstance(answer, Exception) for answer in answers):
                await self._live.catch_up()
            for at, ((_, future), answer) in enumerate(zip(group, answers, strict=True), 1):
                if not future.cancelled():
                    future.set_result(answer)
                if at % ANSWERS_PER_TURN == 0:
                    await asyncio.sleep(0)
            if size < INTERACTIONS_PER_ENTRY and len(group) + len(self._waiting) > 1:
                await self._delay()

    async def _delay(self) -> None:
        """Lets the next group grow, and for longer while rankings arrive.

        Beside a stream of single events, a fixed delay left rankings with 11 to 20% more CPU time each.
        """
        for _ in range(MOST_DELAYS):
            queries = self._live.idle.queries
            await asyncio.sleep(COMMIT_DELAY_SECONDS)
            if self._live.idle.queries == queries:
                return

    async def _commit(self, batches: list[B]) -> list[Any]:
        """Returns an answer or an exception for each batch."""

        def store(conn: Connection) -> list[Any]:
            return [batches[0].store(conn)] if len(batches) == 1 else self._store_together(conn, batches)

        try:
            return await self._database.run(store, queued=False)
        except Exception as error:
            # After Unavailable the commit may have happened, so trying again could store it twice.
            if len(batches) == 1 or isinstance(error, Unavailable):
                return [error] * len(batches)
        # One request is at fault, and halving finds it without failing the others.
        half = len(batches) // 2
        return await self._commit(batches[:half]) + await self._commit(batches[half:])
