"""What orchestrators and Prometheus ask for."""

from anyio import to_thread
from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST

from foldin.errors import Unavailable
from foldin.schemas.messages import Health
from foldin.service.http.access import Permission
from foldin.service.http.openapi import documented
from foldin.service.routes.model import read_state
from foldin.service.routes.routing import CurrentService, Router
from foldin.store.training import WORKS

router, probes = Router("operations"), Router("operations", Permission.NONE, fast=True)
OK: Health = {"status": "ok"}


@probes.get("/healthz", openapi_extra=documented(answer=OK))
async def healthz(service: CurrentService) -> Health:
    """Whether the process is alive."""
    return OK


@probes.get("/readyz", openapi_extra=documented(answer=OK, errors=(503,)))
async def readyz(service: CurrentService) -> Health:
    """Whether every worker has compiled its kernels and loaded the published model.

    It stays ready while the database is down, because rankings go on from memory.
    It is not ready while a worker reloads its model after a change failed halfway.
    """
    if not service.is_ready():
        raise service.not_ready()
    return OK


class PrometheusText(Response):
    media_type = CONTENT_TYPE_LATEST


@router.get(
    "/metrics",
    response_class=PrometheusText,
    openapi_extra=documented(answer="foldin_training_lag_seconds 0.4\n"),
)
async def metrics(service: CurrentService) -> bytes:
    """Prometheus metrics, summed over the workers."""
    gauges: dict[str, float] = {"ready": service.is_ready(), "replica_failed": service.live.error is not None}
    try:
        training, generation = await read_state(service)
    except Unavailable:
        return await to_thread.run_sync(service.metrics.render, gauges | {"database_up": 0}, {})
    gauges |= {
        "database_up": 1,
        "trainer_up": training.live,
        "training_pending_interactions": training.pending,
        "training_lag_seconds": training.lag_seconds,
        "training_failed": training.error is not None,
        "replica_lag_entries": max(training.head - service.live.unchecked_snapshot.position.seq, 0),
        "interactions": training.totals.stored,
    }
    if generation:
        gauges["model_age_seconds"] = training.now - generation.trained_at.timestamp()
    failures = dict.fromkeys(WORKS, 0) | {
        work: failure.attempts for work, failure in training.failures.items()
    }
    return await to_thread.run_sync(service.metrics.render, gauges, failures)
