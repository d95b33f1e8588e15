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
from foldin.store.training import Deposed, Training
from foldin.trainer.daemon.jobs import Job
from foldin.trainer.daemon.leader import Leader
from foldin.trainer.daemon.lease import Lease
from foldin.trainer.fit.learner import warm_up

logger = structlog.get_logger()

TICK_SECONDS = 0.05
STANDBY_SECONDS = 0.5


def _status(engine: Engine) -> Training:
    with transaction(engine) as conn:
        return training.read_training(conn)


def _compile(stop: threading.Event) -> None:
    """The first training on a machine would otherwise begin with some twenty seconds of this."""
    job = Job(lambda _: warm_up(), quiet)
    while not (job.outcome.done() or stop.is_set()):
        stop.wait(TICK_SECONDS)


def _lead(lease: Lease, settings: Settings, once: bool, stop: threading.Event, progress: Progress) -> None:
    with lease.kept(), closing(Leader(lease, settings, progress)) as leader:
        if not once and settings.loss == "softmax" and lease.status().head == 0:  # there is no data yet
            _compile(stop)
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
) -> None:
    """With `once`, return when all is learned, whether by this trainer or by one that already leads."""
    stop = stop or threading.Event()
    before = _status(engine)
    if from_scratch:
        with transaction(engine) as conn:
            training.request_retrain(conn)
    while not stop.is_set():
        try:
            with transaction(engine) as conn:
                epoch = training.take_lease(conn)
            if epoch is not None:
                logger.info("leading", epoch=epoch)
                _lead(Lease(engine, epoch), settings, once, stop, progress)
            if once and (after := _status(engine)).state == "idle":
                if after.error and after.trained != before.trained:
                    raise RejectedModel(f"no new model was published: {after.error}")
                return
        except Deposed as error:
            logger.warning("standing by", because=str(error))
        except Unavailable as error:
            if once:
                raise
            logger.warning("training is paused", because=str(error))
        stop.wait(STANDBY_SECONDS)
