"""The model's state, and requests to the trainer."""

from datetime import UTC
from typing import cast

from sqlalchemy import Connection

from foldin.schemas.messages import Failure, ModelStatus, Nothing
from foldin.service.http.openapi import documented
from foldin.service.routes.routing import CurrentService, Router
from foldin.service.service import Service
from foldin.snapshot import Snapshot
from foldin.store.generations import Generation, get_generation
from foldin.store.training import Training, read_training, request_retrain, request_rollback

router = Router("model")
QUICKLY_COUNTED = 200_000  # items and users
IDLE: ModelStatus = {
    "version": "3.1842",
    "state": "idle",
    "pending": 0,
    "lag_seconds": 0.0,
    "users": 2_469,
    "items": 92_331,
    "interactions": 1_469_307,
    "trainer_alive": True,
    "activity": None,
    "error": None,
    "failures": [],
    "generation": 3,
    "previous_generation": 2,
    "trained_at": "2026-03-01T10:00:00Z",
    "report": {},
}
TRAINING = IDLE | {"state": "training"}


async def read_state(service: Service) -> tuple[Training, Generation | None]:
    """The trainer's state, and the generation that this process serves."""
    generation = service.live.unchecked_snapshot.generation

    def read(conn: Connection) -> tuple[Training, Generation | None]:
        return read_training(conn), get_generation(conn, generation)

    return await service.database.run(read)


@router.get("/model", openapi_extra=documented(answer=IDLE))
async def get_model(service: CurrentService) -> ModelStatus:
    """What is stored, what is served, and whether the trainer has caught up."""
    live = service.live
    training, generation = await read_state(service)
    if live.unchecked_snapshot.position.seq != training.head:
        await live.catch_up()

    def status(snapshot: Snapshot) -> ModelStatus:
        current = (
            (snapshot.id, snapshot.generation) == (training.snapshot, generation.id if generation else 0)
            and snapshot.position.seq >= training.head
            and live.error is None
        )
        return {
            "version": snapshot.version,
            "state": "training" if training.state == "idle" and not current else training.state,
            "pending": training.pending,
            "lag_seconds": round(training.lag_seconds, 3),
            "users": snapshot.corpus.count_users(),
            "items": snapshot.corpus.count_items(),
            "interactions": training.totals.stored,
            "trainer_alive": training.live,
            "activity": training.activity,
            "error": training.error or live.error,
            "failures": cast(list[Failure], training.failure_reports),
            "generation": generation.id if generation else None,
            "previous_generation": training.previous,
            "trained_at": f"{generation.trained_at.astimezone(UTC):%FT%TZ}" if generation else None,
            "report": generation.report if generation else None,
        }

    corpus = live.unchecked_snapshot.corpus
    if live.damaged or len(corpus.items) + len(corpus.users) <= QUICKLY_COUNTED:
        return status(live.unchecked_snapshot)
    return await live.read(status)


@router.post("/model/retrain", status_code=202, openapi_extra=documented(answer=TRAINING))
async def retrain(service: CurrentService, _: Nothing | None = None) -> ModelStatus:
    """Train from scratch, while the old model serves.

    `GET /model` is `idle` again once the new model is served, or is rejected: see its `error`.
    """
    await service.database.run(request_retrain)
    return await get_model(service)


@router.post("/model/rollback", status_code=202, openapi_extra=documented(answer=TRAINING, errors=(409,)))
async def rollback(service: CurrentService, _: Nothing | None = None) -> ModelStatus:
    """Return to the generation before this one.

    No data is lost. `GET /model` is `idle` again once that generation is served.
    """
    await service.database.run(request_rollback)
    return await get_model(service)
