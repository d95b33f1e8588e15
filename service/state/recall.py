"""The index's recall on real queries, sampled in the background."""

import asyncio
import time
from contextlib import suppress

import structlog

from foldin.errors import FoldinError
from foldin.ranking import answers
from foldin.schemas.queries import ItemQuery
from foldin.service.metrics import Metrics
from foldin.service.state.live import Live
from foldin.snapshot import Snapshot

SAMPLE_SECONDS = 2.0
# The share of time spent on sampling. An exact scan holds back changes, so large catalogues get fewer.
TIME_SHARE = 0.005


class RecallSampler:
    def __init__(self, live: Live, metrics: Metrics) -> None:
        self._live, self._metrics = live, metrics
        self.latest: ItemQuery | None = None

    async def run(self) -> None:
        took = 0.0
        while True:
            await asyncio.sleep(max(SAMPLE_SECONDS, took / TIME_SHARE))
            started = time.monotonic()
            try:
                with suppress(FoldinError):  # The query's item may be deleted by now.
                    await self.sample()
            except Exception:
                structlog.get_logger().exception("cannot sample the index's recall")
            took = time.monotonic() - started

    async def sample(self) -> None:
        if self.latest is None:
            return
        query, self.latest = self.latest, None

        def both(snapshot: Snapshot) -> list[set[str]]:
            twins = (query.model_copy(update={"exact": exact, "explain": False}) for exact in (False, True))
            return [{item["id"] for item in answers.rank(snapshot, twin)["items"]} for twin in twins]

        found, best = await self._live.read(both)
        if best:
            self._metrics.recall.observe(len(found & best) / len(best))
