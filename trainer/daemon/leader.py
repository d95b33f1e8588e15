"""What the leading trainer does on each tick: learn online, and run one long job at a time."""

import math
from concurrent.futures import CancelledError
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import structlog

from foldin.errors import FoldinError, Unavailable
from foldin.progress import Progress
from foldin.settings import Settings
from foldin.store import schedule, training
from foldin.store.log import LostPosition
from foldin.store.training import Deposed, Training
from foldin.trainer.daemon import builds, housekeeping
from foldin.trainer.daemon.builds import Built
from foldin.trainer.daemon.jobs import Job
from foldin.trainer.daemon.lease import Lease
from foldin.trainer.daemon.online import OnlineModel
from foldin.trainer.daemon.pacing import Pacing

logger = structlog.get_logger()

TIDY_SECONDS = 10
EXPIRE_SECONDS = 600
RETRY_SECONDS = 60
# These say nothing about the data or the model, so the same work is simply tried again.
PASSING = (Unavailable, Deposed, LostPosition, CancelledError)


class Task(Enum):
    TRAIN = "train"
    ROLL_BACK = "roll back"
    REFRESH = "refresh"  # a new snapshot of the serving generation
    TIDY = "tidy"


class Running(NamedTuple):
    task: Task
    job: Job[Any]
    began: Training


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, FoldinError) else f"{type(error).__name__}; see the trainer's log"


class Leader:
    def __init__(self, lease: Lease, settings: Settings, progress: Progress) -> None:
        self._lease, self._settings, self._progress = lease, settings, progress
        self._model_settings = settings.model.model_dump(mode="json")
        self._pacing = Pacing()
        self._online: OnlineModel | None = None
        self._running: Running | None = None
        self._tidy_at = self._expire_at = self._step_at = self._repair_at = -math.inf
        self._retrain_at, self._patience = -math.inf, RETRY_SECONDS  # of retrains that are repairs
        self._cut_short = False  # whether the last build was cancelled

    def tick(self, status: Training) -> bool:
        """Do what `status` calls for. Returns whether all is learned, published and tidied."""
        self._pacing.observe(status)
        if self._running and self._running.job.outcome.done():
            finished, self._running, self._lease.activity = self._running, None, None
            self._finish(finished, status)
            return False
        if self._running:
            if self._overtaken(self._running, status):
                self._running.job.cancel()
        elif status.settings not in (None, self._model_settings) and not status.asked:
            self._ask_to_retrain("the settings changed")
            return False
        elif task := self._next_task(status):
            self._start(task, status)
        behind = status.head > status.learned
        if behind and status.now >= self._step_at and self._pacing.may_step(status):
            self._step(status)
        return not (behind or self._running) and status.state == "idle"

    def is_stuck(self, status: Training) -> bool:
        """Whether work has failed, a new generation did not help, and only a later try is left."""
        step = status.head > status.learned and status.now < self._step_at
        refresh = status.snapshot_due and status.now < self._repair_at
        return (step or refresh) and not (self._running or status.generation_due)

    def close(self) -> None:
        if self._running:
            self._running.job.cancel(wait_seconds=3)

    def _next_task(self, status: Training) -> Task | None:
        if status.now >= self._tidy_at:
            return Task.TIDY
        if status.asked:
            return Task.ROLL_BACK if status.rollback else Task.TRAIN
        if status.generation_due:
            return Task.TRAIN if self._pacing.may_build(status) else None
        stale = status.built and schedule.snapshot_stale(status.built, status.totals, status.now)
        if (status.snapshot_due or stale) and status.now >= self._repair_at:
            return Task.REFRESH if self._pacing.may_build(status) else None
        return None

    def _overtaken(self, running: Running, status: Training) -> bool:
        """By a newer request, or, for a build that nobody asked for, by the data doubling meanwhile."""
        began = running.began
        if running.task is Task.TIDY:
            return False
        doubled = status.totals.arrived - began.totals.arrived > began.totals.stored + 1_000
        # Requests that come faster than a training must not keep every one from ending.
        must_end = self._cut_short and running.task is Task.TRAIN and not status.rollback
        return (status.requested > began.requested and not must_end) or (doubled and not began.asked)

    def _start(self, task: Task, status: Training) -> None:
        if task is Task.TIDY:
            self._running = Running(task, Job(partial(self._tidy, status), self._report), status)
            return
        generation = {Task.TRAIN: None, Task.ROLL_BACK: status.previous, Task.REFRESH: status.generation}[
            task
        ]
        logger.info("build started", task=task.value, interactions=status.totals.stored)
        work = partial(builds.build, self._lease, self._settings, generation)
        self._running = Running(task, Job(work, self._report), status)
        self._pacing.build_started()

    def _report(self, stage: str, done: int, total: int) -> None:
        self._lease.activity = {"stage": stage, "done": int(done), "total": int(total)}
        self._progress(stage, done, total)

    def _tidy(self, status: Training, progress: Progress) -> None:
        if (days := self._settings.retention_days) and status.now >= self._expire_at:
            housekeeping.expire(self._lease, days, progress)
            self._expire_at = status.now + min(EXPIRE_SECONDS, days * schedule.DAY / 10)
        housekeeping.prune(self._lease)
        housekeeping.return_memory()

    def _finish(self, finished: Running, status: Training) -> None:
        task, job, began = finished
        self._tidy_at = status.now + TIDY_SECONDS if task is Task.TIDY else -math.inf
        if task is not Task.TIDY:
            self._cut_short = isinstance(job.outcome.exception(), CancelledError)
        answered: dict[str, Any] = {}
        if task in (Task.TRAIN, Task.ROLL_BACK):
            answered = {"served": began.requested, "settings": self._model_settings}
        try:
            built: Built | None = job.outcome.result()
        except CancelledError:
            return
        except PASSING:
            raise
        except Exception as error:
            logger.error("build failed", task=task.value, exc_info=error)
            if answered:
                if self._repair_at > -math.inf:  # this was a repair, so what failed would fail again
                    self._repair_at = status.now + RETRY_SECONDS
                builds.reject(self._lease, began, _reason(error), **answered)
            elif task is Task.REFRESH:
                self._repair(status, error)
            return
        if built:
            builds.publish(self._lease, built, status, **answered)
            self._step_at = self._repair_at = -math.inf
            logger.info("published", generation=built.generation, seconds=round(built.mark.seconds, 1))

    def _step(self, status: Training) -> None:
        if status.generation is None:
            if not status.generation_due:  # every attempt to train was rejected: nothing can learn these
                self._lease.record(status.position, learned=status.head)
            return
        # Held aside, so that a failure drops it: it may be ahead of what is stored.
        online, self._online = self._online, None
        try:
            if not online or (online.snapshot, online.learned.seq) != (status.snapshot, status.learned):
                del online  # free its weights before reading the next
                online = OnlineModel.load(self._lease.engine, self._settings.snapshot_dir)
            online.step(self._lease)
        except PASSING:
            raise
        except Exception as error:
            logger.error("online learning failed", exc_info=error)
            self._step_at = status.now + RETRY_SECONDS
            self._repair(status, error)
        else:
            self._online = online
            self._retrain_at, self._patience = -math.inf, RETRY_SECONDS

    def _repair(self, status: Training, error: Exception) -> None:
        """A new generation reads only the tables, so it gets past a bad log entry, row or snapshot."""
        self._repair_at = status.now + RETRY_SECONDS
        self._lease.record(error=_reason(error))
        # A fault that outlives the new generation must not keep the trainer training.
        if not status.asked and status.now >= self._retrain_at:
            self._retrain_at = status.now + self._patience
            self._patience = min(2 * self._patience, schedule.DAY)
            self._ask_to_retrain("the stored model cannot be continued")

    def _ask_to_retrain(self, because: str) -> None:
        logger.info("retrain due", because=because)
        with self._lease.write() as conn:
            training.request_retrain(conn)
