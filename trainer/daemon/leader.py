"""What the leading trainer does on each tick: learn online, and run one long job at a time."""

import math
import time
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, NamedTuple

import structlog

from foldin.progress import Progress
from foldin.settings import Settings
from foldin.store import schedule, training
from foldin.store.schedule import Work
from foldin.store.training import Deposed, Training
from foldin.system.priority import use_idle_time_only
from foldin.system.worker import ChildWorker
from foldin.trainer.daemon import builds
from foldin.trainer.daemon.builds import BuildKind
from foldin.trainer.daemon.failures import TRANSIENT, Retries, describe
from foldin.trainer.daemon.housekeeping import Housekeeper
from foldin.trainer.daemon.jobs import BackgroundJob
from foldin.trainer.daemon.lease import Lease
from foldin.trainer.daemon.online import OnlineModel
from foldin.trainer.daemon.pacing import Pacing

logger = structlog.get_logger()

HOUSEKEEPING_SECONDS = 10
FIRST_REPAIR_SECONDS = 60
INTERRUPTED = "it was interrupted; the trainer lost the database or was killed, perhaps for lack of memory"


class Running(NamedTuple):
    work: Work
    job: BackgroundJob[Any]
    began: Training


class Leader:
    def __init__(
        self, lease: Lease, settings: Settings, progress: Progress, child: ChildWorker | None, *, once: bool
    ):
        self._lease, self._settings, self._progress, self._child = lease, settings, progress, child
        self._once = once
        self._model_settings = settings.model.model_dump(mode="json")
        self._pacing, self._retries = Pacing(), Retries(lease)
        self._housekeeper = Housekeeper(lease, settings)
        self._online: OnlineModel | None = None
        self._running: Running | None = None
        self._housekeeping_at = self._repair_at = -math.inf  # by the monotonic clock
        self._repair_seconds: float = FIRST_REPAIR_SECONDS
        self._last_build_cancelled = False

    def tick(self, status: Training) -> bool:
        """Do what `status` calls for. Returns whether all is learned, published and tidied."""
        self._pacing.observe(status, time.monotonic())
        if self._running and self._running.job.outcome.done():
            finished, self._running, self._lease.activity = self._running, None, None
            self._finish(finished, status)
            return False
        if self._running:
            if self._is_overtaken(self._running, status):
                self._running.job.cancel()
        elif status.building:
            self._retries.record(status, status.building, INTERRUPTED, building=None)
            return False
        elif status.settings not in (None, self._model_settings) and not status.asked:
            self._request_retrain("the settings changed")
            return False
        else:
            self._start_next_job(status)
        behind = status.head > status.learned
        if behind and self._retries.allow(status, "online_learning") and self._pacing.may_step(status):
            self._step(status)
        return not (behind or self._running or status.failures) and status.state == "idle"

    def is_stuck(self, status: Training) -> bool:
        """Whether work keeps failing, and only a later try is left."""
        return not self._running and self._retries.are_exhausted(status)

    def close(self) -> None:
        if self._running:
            self._running.job.kill()

    def _start_next_job(self, status: Training) -> None:
        may_try = partial(self._retries.allow, status)
        refresh_due = status.snapshot_due or status.snapshot_stale or "snapshot" in status.failures
        if time.monotonic() >= self._housekeeping_at and may_try("housekeeping"):
            job = BackgroundJob(partial(self._housekeeper.run, status.now), self._report)
            self._running = Running("housekeeping", job, status)
        elif status.generation_due and may_try("training"):
            if status.asked or self._pacing.may_build(status):
                kind = BuildKind.ROLL_BACK if status.asked and status.rollback else BuildKind.TRAIN
                self._start_build("training", kind, status)
        elif refresh_due and may_try("snapshot") and self._pacing.may_build(status):
            self._start_build("snapshot", BuildKind.REFRESH, status)

    def _start_build(self, work: Work, kind: BuildKind, status: Training) -> None:
        logger.info("build started", task=kind.value, interactions=status.totals.stored)
        self._lease.update(building=work)
        if self._child and kind is BuildKind.ROLL_BACK:
            # A rollback locks rows that writers may wait for, so it needs a child that cannot be starved.
            if self._child.start()[0].has_idle_policy():
                self._child.kill()
        # Someone is waiting for a first model or for `train --once`. Other builds give way to requests.
        elif self._child and status.generation is not None and not self._once:
            use_idle_time_only(self._child)
        job = BackgroundJob(partial(builds.build, self._settings, kind, status), self._report, self._child)
        self._running = Running(work, job, status)
        self._pacing.build_started()

    def _report(self, stage: str, done: int, total: int) -> None:
        self._lease.activity = {"stage": stage, "done": int(done), "total": int(total)}
        self._progress(stage, done, total)

    def _is_overtaken(self, running: Running, status: Training) -> bool:
        """A newer request overtakes a build. So does a doubling of the data, unless someone asked for it."""
        work, _, began = running
        if work == "housekeeping":
            return False
        doubled = status.totals.arrived - began.totals.arrived > began.totals.stored + 1_000
        # Requests that come faster than a training must not keep every one from ending.
        must_end = self._last_build_cancelled and work == "training" and not status.rollback
        return (status.requested > began.requested and not must_end) or (doubled and not began.asked)

    def _finish(self, finished: Running, status: Training) -> None:
        work, job, began = finished
        ended: dict[str, Any] = {"building": None, "activity": None}
        succeeded: dict[str, Any] = ended | {"failures": self._retries.without(status, work)}
        if work == "training":
            succeeded |= {"served": began.requested, "settings": self._model_settings}
        if work == "housekeeping":
            self._housekeeping_at = -math.inf if job.outcome.exception() else _in(HOUSEKEEPING_SECONDS)
        else:
            self._housekeeping_at = -math.inf
            self._last_build_cancelled = isinstance(job.outcome.exception(), CancelledError)
        try:
            if built := job.outcome.result():
                builds.publish(self._lease, built, status, **succeeded)
                logger.info(
                    "published", generation=built.generation, seconds=round(built.watermark.seconds, 1)
                )
            else:
                self._lease.update(**succeeded)
        except CancelledError:
            self._lease.update(**ended)
        except Deposed:
            raise
        except Exception as error:
            if work == "training" and not isinstance(error, TRANSIENT):  # the same data would fail again
                logger.error("the model was rejected", exc_info=error)
                builds.reject(self._lease, began, describe(error), **succeeded)
            else:
                self._fail(status, work, error, **ended)

    def _step(self, status: Training) -> None:
        if status.generation is None:
            if not status.generation_due:  # every attempt to train was rejected, so nothing can learn these
                self._lease.update(status.position, learned=status.head)
            return
        # A failure must drop the model, which may then be ahead of what is stored.
        online, self._online = self._online, None
        try:
            if not online or (online.snapshot, online.learned.seq) != (status.snapshot, status.learned):
                del online  # free its weights before reading the next
                online = OnlineModel.load(self._lease.engine, self._settings.snapshot_dir)
            online.step(self._lease)
        except Deposed:
            raise
        except Exception as error:
            self._fail(status, "online_learning", error)
        else:
            self._online = online
            if "online_learning" in status.failures:
                self._lease.update(failures=self._retries.without(status, "online_learning"))
            if not status.failures and not status.asked:
                self._repair_at, self._repair_seconds = -math.inf, FIRST_REPAIR_SECONDS

    def _fail(self, status: Training, work: Work, error: Exception, **training_columns: Any) -> None:
        """A new generation reads only the tables, so it gets past a bad log entry, row or snapshot."""
        self._retries.record(status, work, error, **training_columns)
        if work == "housekeeping" or isinstance(error, TRANSIENT):
            return
        # A fault that outlives the new generation must not keep the trainer training.
        if not status.asked and time.monotonic() >= self._repair_at:
            self._repair_at = _in(self._repair_seconds)
            self._repair_seconds = min(2 * self._repair_seconds, schedule.DAY)
            self._request_retrain("the stored model cannot be continued")

    def _request_retrain(self, because: str) -> None:
        logger.info("retrain due", because=because)
        with self._lease.write() as conn:
            training.request_retrain(conn)


def _in(seconds: float) -> float:
    return time.monotonic() + seconds
