"""The trainer process: wait for the lease, then lead until told to stop."""

import threading
from contextlib import closing

import structlog
from sqlalchemy import Engine

from foldin.errors import RejectedModel, Unavailable
from foldin.progress import Progress, quiet
from foldin.settings import Settings
from foldin.store import training, transaction
from foldin.store.log import LostPosition
from foldin.store.training import Deposed
from foldin.system.worker import ChildWorker
from foldin.trainer.daemon.builds import compile_kernels
from foldin.trainer.daemon.failures import keeps_failing
from foldin.trainer.daemon.jobs import BackgroundJob
from foldin.trainer.daemon.leader import Leader
from foldin.trainer.daemon.lease import Lease, read_status

logger = structlog.get_logger()

TICK_SECONDS = 0.05
STANDBY_SECONDS = 0.5


def _compile(stop: threading.Event, child: ChildWorker | None) -> None:
    """The first training on a machine would otherwise begin with some twenty seconds of this."""
    job = BackgroundJob(compile_kernels, quiet, child)
    while not (job.outcome.done() or stop.is_set()):
        stop.wait(TICK_SECONDS)


def _lead(leader: Leader, lease: Lease, once: bool, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            status = lease.status()
            if once and leader.is_stuck(status):
                raise RejectedModel(f"training cannot go on: {status.error}")
            if leader.tick(status) and once:
                return
            stop.wait(TICK_SECONDS)
        except (Unavailable, LostPosition) as error:
            if once:
                raise
            logger.warning("training is paused", because=str(error))
            stop.wait(1)


def run_trainer(
    engine: Engine,
    settings: Settings,
    *,
    once: bool = False,
    from_scratch: bool = False,
    stop: threading.Event | None = None,
    progress: Progress = quiet,
    child: ChildWorker | None = None,
) -> None:
    """Builds run in `child`, or in a thread if there is none.

    With `once`, return when all is learned, whether by this trainer or by one that already leads.
    """
    stop = stop or threading.Event()
    before = read_status(engine)
    if from_scratch:
        with transaction(engine) as conn:
            training.request_retrain(conn)
    while not stop.is_set():
        try:
            with transaction(engine) as conn:
                token = training.take_lease(conn)
            if token is not None:
                logger.info("leading", fencing_token=token)
                lease = Lease(engine, token)
                with (
                    lease.keep_alive(),
                    closing(Leader(lease, settings, progress, child, once=once)) as leader,
                ):
                    if not once and settings.loss == "softmax" and lease.status().head == 0:  # no data yet
                        _compile(stop, child)
                    _lead(leader, lease, once, stop)
            if once and _is_done(before, read_status(engine)):
                return
        except Deposed as error:
            logger.warning("standing by", because=str(error))
        except Unavailable as error:
            if once:
                raise
            logger.warning("training is paused", because=str(error))
        stop.wait(STANDBY_SECONDS)


def _is_done(before: training.Training, after: training.Training) -> bool:
    """Raises if the work that `train --once` was waiting for has failed."""
    if after.state != "idle":
        if after.live and not after.building and keeps_failing(after) - {"housekeeping"}:
            raise RejectedModel(f"training cannot go on: {after.error}")
        return False
    if after.rejection and after.trained != before.trained:
        raise RejectedModel(f"no new model was published: {after.rejection}")
    return True
