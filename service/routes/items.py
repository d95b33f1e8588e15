"""The catalogue."""

from typing import Annotated, cast

from fastapi import Body

from foldin.schemas.messages import Accepted, Patch
from foldin.schemas.records import Id, Item, ItemRecord, Record
from foldin.service.http.openapi import documented
from foldin.service.routes.routing import CurrentService, Router, described_as
from foldin.service.writes.batches import Items, Patches
from foldin.store.facts import items

router, batches = Router("items"), Router("items", fast=True)
DRESS = {
    "id": "sku-1",
    "features": {"brand": "Acme", "tags": ["linen", "summer"], "price": 59.0},
    "text": "Blue linen dress",
    "attributes": {"url": "/p/1", "stock": 3},
}


@batches.post("/items", openapi_extra=documented(example=DRESS, answer={"accepted": 1}))
async def post_items(
    service: CurrentService, body: Annotated[bytes, Body(), described_as(Item | Items)]
) -> Accepted:
    """Create or replace one item, or an array of them, whole or not at all.

    Of two with one id, the last wins. A new item can be ranked at once, from its features.
    """
    answer: Accepted = await service.store("items", body)
    return answer


@batches.patch(
    "/items", openapi_extra=documented([{"id": "sku-1", "attributes": {"stock": 0}}], {"accepted": 1}, [404])
)
async def patch_items(
    service: CurrentService, body: Annotated[bytes, Body(), described_as(Patch | Patches)]
) -> Accepted:
    """Change parts of many items, all or none.

    The body is an array of JSON merge patches, each with its item's `id`. An unknown id is a 404.
    """
    answer: Accepted = await service.store("item patches", body)
    return answer


@router.get("/items/{id}", openapi_extra=documented(answer=DRESS))
async def get_item(service: CurrentService, id: Id) -> ItemRecord:
    """An item's record."""
    return cast(ItemRecord, await service.database.run(lambda conn: items.get_item(conn, id)))


@router.patch(
    "/items/{id}", openapi_extra=documented(example={"available": False}, answer=DRESS | {"available": False})
)
async def patch_item(service: CurrentService, id: Id, patch: Record) -> ItemRecord:
    """Change part of an item.

    The body is a JSON merge patch: objects merge, `null` removes, and anything else replaces.
    """
    return cast(ItemRecord, await service.write(lambda conn: items.patch_item(conn, id, patch)))


@router.delete("/items/{id}", status_code=204, openapi_extra=documented())
async def delete_item(service: CurrentService, id: Id) -> None:
    """Delete an item. It is safe to repeat.

    A late interaction does not bring the item back; posting it again does.
    """
    await service.write(lambda conn: items.delete_items(conn, [id]))
