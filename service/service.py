"""One worker's parts, their start and end, and what routes ask of them."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from typing import Any, TypeVar

import structlog
from anyio import to_thread
from sqlalchemy import Connection

from foldin.errors import Unavailable
from foldin.ranking import answers
from foldin.schemas.queries import FeatureQuery, ItemQuery, Ranking
from foldin.service.browsers.events import EventBatch, EventRules, Receipt
from foldin.service.console import search
from foldin.service.http.access import Access
from foldin.service.http.parsing import SMALL_BYTES
from foldin.service.metrics import Metrics
from foldin.service.overload.connections import Connections
from foldin.service.placements import Placements
from foldin.service.state.database import Database
from foldin.service.state.live import RETRY_SECONDS, Live
from foldin.service.state.recall import RecallSampler
from foldin.service.state.worker_group import WorkerGroup
from foldin.service.writes.batches import Batch, Kind, RecordBatch
from foldin.service.writes.bulk import BulkWriter
from foldin.service.writes.group_commit import GroupCommit
from foldin.settings import Settings

T = TypeVar("T")

READY_SECONDS = 1
REJOIN_SECONDS = 60

logger = structlog.get_logger()


@cache
def _warm_up() -> None:
    answers.warm_up()
    search.warm_up()
    # Imports and the compiler leave so many objects that a full collection would pause every request.
    gc.collect()
    gc.freeze()
    # At the default of 700, requests in flight alone set off collections, which take up to 20 ms.
    gc.set_threshold(10_000)


class Service:
    def __init__(self, settings: Settings, shut_down: Callable[[], None]) -> None:
        assert settings.database_url
        self._shut_down = shut_down
        self.settings, self._weights = settings, settings.weights
        self.access, self.metrics = Access(settings), Metrics()
        self.worker_group, self.connections = WorkerGroup(settings.workers), Connections()
        self.database = Database(settings.database_url)
        self.live = Live(
            self.database, settings.snapshot_dir, settings.threads, self.worker_group.report_damage
        )
        self.placements = Placements(self.database, self.live, self.metrics)
        self.recall = RecallSampler(self.live, self.metrics)
        self._groups = GroupCommit(self.database, self.live, RecordBatch.store_together)
        self._events = GroupCommit(self.database, self.live, EventBatch.store_together)
        self._event_rules = EventRules(
            self._weights, settings.traits, settings.token_secret, settings.signed_events
        )
        self._bulk = BulkWriter(self.database, settings.database_url, settings.threads)
        self.ready = asyncio.Event()
        self._waiting_for = "the database"

    async def rank(self, query: ItemQuery | FeatureQuery) -> Ranking:
        slow = answers.is_slow(self.live.snapshot, query)
        ranking = await self.live.read(lambda snapshot: answers.rank(snapshot, query), slow=slow)
        self.metrics.rankings[ranking["source"]].inc()
        if ranking["source"] == "model" and isinstance(query, ItemQuery) and not query.exact:
            self.recall.latest = query
        return ranking

    async def write(self, work: Callable[[Connection], T], *, long: bool = False) -> T:
        """Returns once the work is committed and served."""
        result = await self.database.run(work, long=long)
        await self.live.catch_up()
        return result

    async def store(self, kind: Kind, body: bytes) -> Any:
        parse = partial(RecordBatch, kind, self._weights)
        if len(body) > SMALL_BYTES:
            return await self._store_in_child(parse, body)
        batch = parse(body)
        return await (self._groups.store(batch) if kind == "interactions" else self.write(batch.store))

    async def track(self, call: str, trusted: bool, body: bytes, charge: Callable[[int], None]) -> Receipt:
        """`charge` gets the batch's cost under the rate limit, as soon as that is known."""
        parse = partial(EventBatch, self._event_rules, call, trusted, time.time())
        if large := len(body) > SMALL_BYTES:
            may_merge = call in ("identify", "alias") or b'"identify"' in body or b'"alias"' in body
            store = partial(self._store_in_child, parse, body)
        else:
            batch = parse(body)
            charge(batch.cost)
            # A signed-in user's every page sends an identify, and most of them merge nothing new.
            corpus = self.live.unchecked_snapshot.corpus
            may_merge = not all(map(corpus.is_merged, batch.visitors_to_merge()))
            store = partial(self._events.store, batch)
        receipt: Receipt = await (self.merge(store) if may_merge else store())
        if large:
            charge(receipt.cost)
        for outcome, count in receipt.outcomes.items():
            self.metrics.tracked.labels(outcome).inc(count)
        return receipt

    async def merge(self, write: Callable[[], Awaitable[T]]) -> T:
        """Runs a merge. What the visitor was served is stored first, so that they keep their variant."""
        await self.placements.sync()
        result = await write()
        await self.placements.sync()
        return result

    async def _store_in_child(self, parse: Callable[[bytes], Batch], body: bytes) -> Any:
        answer = await self._bulk.store(parse, body)
        await self.live.catch_up()
        return answer

    def is_ready(self) -> bool:
        return self.ready.is_set() and not self.live.damaged and self.worker_group.others_are_ready()

    def not_ready(self) -> Unavailable:
        stage = "not ready" if self.ready.is_set() else "starting"
        return Unavailable(f"foldin is {stage}: {self.live.error or f'it waits for {self._waiting_for}'}")

    async def wait_until_ready(self, seconds: float = READY_SECONDS) -> None:
        try:
            await asyncio.wait_for(self.ready.wait(), seconds)
        except TimeoutError:
            raise self.not_ready() from None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The port opens at once, for probes. The server has drained its requests when the block ends."""
        work = asyncio.create_task(self._work())
        # A worker that replaces a dead one leaves the port to the others until it is ready.
        if self.worker_group.has_started():
            with suppress(Unavailable):
                await self.wait_until_ready(REJOIN_SECONDS)
        try:
            yield
        finally:
            work.cancel()
            await asyncio.wait([work])
            await self.placements.close()
            self._bulk.close()
            self.database.engine.dispose()

    async def _work(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.database.watch())
                await self._fetch_key()
                self._waiting_for = "the compiler"
                await to_thread.run_sync(_warm_up, abandon_on_cancel=True)
                self._waiting_for = "the model"
                for job in (
                    self.live.follow,
                    self._groups.run,
                    self._events.run,
                    self.recall.run,
                    self.placements.run,
                ):
                    tasks.create_task(job())
                await self.live.loaded.wait()
                self._waiting_for = "the placements"
                await self.placements.loaded.wait()
                self.worker_group.report_ready()
                self.ready.set()
                self._waiting_for = "its other workers"
        except Exception:
            logger.exception("the worker has failed")
            self._shut_down()  # Its supervisor starts another.

    async def _fetch_key(self) -> None:
        while self.access.lacks_key:
            try:
                self.access.adopt_key(*await self.database.run(self.access.share_key))
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
