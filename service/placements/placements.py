"""What the routes ask of placements, and the work that goes on behind them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial

import structlog
from anyio import to_thread
from prometheus_client import Counter

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keytable import MISSING
from foldin.errors import FoldinError, InvalidInput
from foldin.placements import exploration, rotation
from foldin.placements.composition import TooSlow, Visit, compose
from foldin.placements.placement import Placement
from foldin.placements.plans import checked
from foldin.placements.reports.report import read_report
from foldin.schemas.placements import PlacementQuery, PlacementRanking, Preview
from foldin.schemas.reports import Report, ReportQuery
from foldin.service.metrics import Metrics
from foldin.service.placements import public as public_key
from foldin.service.placements.exchange import Exchange
from foldin.service.placements.recorder import Recorder
from foldin.service.placements.registry import Registry
from foldin.service.state.database import Database
from foldin.service.state.live import Live
from foldin.snapshot import Snapshot
from foldin.store.placements.definitions import Saved, unknown

ROUND_SECONDS = 0.25
SYNC_SECONDS = 2  # the longest that a merge or an erasure waits for a round
REPORT_SYNC_SECONDS = 60  # A report would be wrong without this worker's answers, so it waits longer.
START_SECONDS = 15  # the longest that reading the past delays a worker's start
CLOSE_SECONDS = 5
REPORTS_AT_ONCE = 2  # a large one takes a while, and writes need the other connections

logger = structlog.get_logger()


@cache
def _warm_up() -> None:
    rotation.warm_up()
    exploration.warm_up()


def _compose_on(visit: Visit, snapshot: Snapshot) -> tuple[PlacementRanking, Array]:
    if snapshot is not visit.snapshot:  # another has taken over, in which the rows mean other things
        user_id = visit.request.user_id
        user = MISSING if user_id is None else snapshot.corpus.user_row(user_id)
        visit = replace(visit, snapshot=snapshot, user=user, withheld=NO_ROWS)
    return compose(visit)


class Placements:
    def __init__(self, database: Database, live: Live, metrics: Metrics) -> None:
        self._database, self._live, self._registry = database, live, Registry(database)
        self._reporting = asyncio.Semaphore(REPORTS_AT_ONCE)
        self._recorder = Recorder(database, metrics.registry)
        self._exchange = Exchange(database, live, self._registry, self._recorder)
        self._rankings = Counter(
            "foldin_placement_rankings",
            "Placements' answers, previews aside.",
            ["placement", "variant"],
            registry=metrics.registry,
        )
        self._series = cache(self._rankings.labels)  # `labels` costs more than `inc`
        self._syncs: set[asyncio.Task[None]] = set()
        self.loaded = asyncio.Event()

    async def rank(self, name: str, request: PlacementQuery, *, public: bool = False) -> PlacementRanking:
        """With `public`, the caller has made sure that the request may rank for its user."""
        placement = self._registry.by_name.get(name)
        if public and not (placement and placement.public):
            raise public_key.not_public(name)
        if placement is None:
            raise unknown(name)
        visit = placement.visit(self._live.snapshot, request, time.time())
        if public:
            public_key.check_request(visit.plan, request)
        try:
            visit.must_be_quick = True
            ranking, item_keys = await self._live.read(lambda _: compose(visit), slow=False)
        except TooSlow:
            visit.must_be_quick = False
            ranking, item_keys = await self._live.read(partial(_compose_on, visit), slow=True)
        self._recorder.add(placement.serve(visit, ranking, item_keys))
        self._series(name, visit.plan.variant).inc()
        if public:
            public_key.redact(ranking)
        return ranking

    async def preview(self, name: str, request: Preview) -> PlacementRanking:
        placement = self._registry.by_name.get(name)
        if request.placement:
            period = placement.saved.period if placement else 0
            draft = Saved(name, 0, period, datetime.now(UTC), checked(request.placement))
            placement = Placement(draft, self._registry.rotation, placement)
        if placement is None:
            raise unknown(name)
        if request.variant is not None and request.variant not in placement.plans:
            raise InvalidInput(f'variant: the placement has no variant "{request.variant}"', "variant")
        plan = None if request.variant is None else placement.plans[request.variant]
        visit = placement.visit(self._live.snapshot, request, time.time(), plan)
        visit.now = visit.now if request.at is None else request.at
        ranking, _ = await self._live.read(partial(_compose_on, visit), slow=True)
        ranking["ranking_id"], ranking["variant"] = None, visit.plan.variant
        return ranking

    async def report(self, name: str, query: ReportQuery) -> Report:
        async with self._reporting:
            await self.sync(REPORT_SYNC_SECONDS)
            return await self._database.run(lambda conn: read_report(conn, name, query), long=True)

    async def refresh(self) -> None:
        """Put a save in force here. If the database has gone since, the next poll does that."""
        with suppress(FoldinError):
            await self._registry.refresh()

    def warnings(self, name: str) -> list[str]:
        placement = self._registry.by_name.get(name)
        return placement.warnings(self._live.snapshot) if placement else []

    async def sync(self, seconds: float = SYNC_SECONDS) -> None:
        """Store what was served here and take in the latest merges and erasures, if that is quick."""

        async def exchange() -> None:
            with suppress(Exception):  # the regular rounds meet the same failure, and report it
                await self._exchange.round()

        self._syncs.add(task := asyncio.create_task(exchange()))
        task.add_done_callback(self._syncs.discard)
        await asyncio.wait([task], timeout=seconds)

    async def run(self) -> None:
        await to_thread.run_sync(_warm_up, abandon_on_cancel=True)
        read = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_repeat("read placements", self._registry.refresh, read))
            await read.wait()
            await self._live.loaded.wait()
            await self.sync(START_SECONDS)
            self.loaded.set()
            await _repeat("store what placements served", self._exchange.round, asyncio.Event())

    async def close(self) -> None:
        """Store what is left. `run` has ended."""
        for task in self._syncs:
            task.cancel()
        await asyncio.gather(*self._syncs, return_exceptions=True)
        try:
            async with asyncio.timeout(CLOSE_SECONDS):
                while len(self._recorder):
                    await self._recorder.flush()
        except (FoldinError, TimeoutError):
            logger.warning("stopping with answers that could not be stored", answers=len(self._recorder))


async def _repeat(purpose: str, work: Callable[[], Awaitable[None]], succeeded: asyncio.Event) -> None:
    """A failure is logged when it begins, since the same one comes back with every round."""
    failure = None
    while True:
        try:
            await work()
            failure = None
            succeeded.set()
        except Exception as error:
            if failure != (failure := str(error)):
                unforeseen = None if isinstance(error, FoldinError) else error
                logger.warning(f"cannot {purpose}", cause=failure, exc_info=unforeseen)
        await asyncio.sleep(ROUND_SECONDS)
