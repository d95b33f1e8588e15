"""Recording what users do."""

from typing import Annotated

from fastapi import Body

from foldin.schemas.messages import Recorded
from foldin.schemas.records import Interaction
from foldin.service.http.openapi import documented
from foldin.service.routes.routing import CurrentService, Router, described_as
from foldin.service.writes.batches import Interactions

router = Router("interactions", fast=True)
PURCHASE = {
    "user_id": "u1",
    "item_id": "sku-1",
    "type": "purchase",
    "timestamp": "2026-03-01T10:00:00Z",
    "id": "order-9/1",
}


@router.post(
    "/interactions",
    openapi_extra=documented(example=PURCHASE, answer={"accepted": 1, "duplicates": 0}, errors=(409,)),
)
async def post_interactions(
    service: CurrentService, body: Annotated[bytes, Body(), described_as(Interaction | Interactions)]
) -> Recorded:
    """Record one interaction, or an array of them, whole or not at all.

    They may arrive before their user or item. The same `id` with the same content counts once,
    so a request whose interactions have ids is safe to send again; with other content it is a 409.
    """
    answer: Recorded = await service.store("interactions", body)
    return answer
