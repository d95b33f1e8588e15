"""What orchestrators and Prometheus ask for."""

from anyio import to_thread
from prometheus_client import CONTENT_TYPE_LATEST

from foldin.errors import Unavailable
from foldin.schemas.messages import Health
from foldin.service.http.access import Right
from foldin.service.http.routing import Routes
from foldin.service.routes.model import read_state
from foldin.service.service import Service

routes = Routes("operations")
OK: Health = {"status": "ok"}


@routes.get("/healthz", needs=Right.NONE, answer=OK)
async def healthz(service: Service) -> Health:
    """Whether the process is alive."""
    return OK


@routes.get("/readyz", needs=Right.NONE, answer=OK, errors=(503,))
async def readyz(service: Service) -> Health:
    """Whether every worker has compiled its kernels and loaded the published model.

    It stays ready while the database is down, because rankings go on from memory.
    """
    if not (service.ready.is_set() and service.crew.others_are_ready()):
        raise service.not_ready()
    return OK


@routes.get("/metrics", media_type=CONTENT_TYPE_LATEST, answer="foldin_training_lag_seconds 0.4\n")
async def metrics(service: Service) -> bytes:
    """Prometheus metrics, summed over the workers."""
    return await to_thread.run_sync(service.metrics.render, await _gauges(service))


async def _gauges(service: Service) -> dict[str, float]:
    try:
        training, generation = await read_state(service)
    except Unavailable:
        return {"database_up": 0}
    return {
        "database_up": 1,
        "trainer_up": training.live,
        "training_pending_interactions": training.pending,
        "training_lag_seconds": training.lag_seconds,
        "training_failed": training.error is not None,
        "replica_lag_entries": max(training.head - service.live.snapshot.position.seq, 0),
        "interactions": training.totals.stored,
    } | ({"model_age_seconds": training.now - generation.trained_at.timestamp()} if generation else {})
