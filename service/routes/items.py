"""The catalogue."""

from typing import cast

from foldin.schemas.messages import Accepted
from foldin.schemas.records import Item, ItemRecord, Record
from foldin.service.http.routing import Routes
from foldin.service.service import Service
from foldin.service.writes.batches import Items
from foldin.store import items

routes = Routes("items")
DRESS = {
    "id": "sku-1",
    "features": {"brand": "Acme", "tags": ["linen", "summer"], "price": 59.0},
    "text": "Blue linen dress",
    "attributes": {"url": "/p/1", "stock": 3},
}


@routes.post("/items", takes=Item | Items, example=DRESS, answer={"accepted": 1})
async def post_items(service: Service, body: bytes) -> Accepted:
    """Create or replace one item, or an array of them, whole or not at all.

    Of two with one id, the last wins. A new item can be ranked at once, from its features.
    """
    answer: Accepted = await service.store("items", body)
    return answer


@routes.get("/items/{id}", answer=DRESS)
async def get_item(service: Service, id: str) -> ItemRecord:
    """An item's record."""
    return cast(ItemRecord, await service.database.run(lambda conn: items.get_item(conn, id)))


@routes.patch("/items/{id}", example={"available": False}, answer=DRESS | {"available": False})
async def patch_item(service: Service, id: str, patch: Record) -> ItemRecord:
    """Change part of an item.

    The body is a JSON merge patch: objects merge, `null` removes, and anything else replaces.
    """
    return cast(ItemRecord, await service.write(lambda conn: items.patch_item(conn, id, patch)))


@routes.delete("/items/{id}", status=204)
async def delete_item(service: Service, id: str) -> None:
    """Delete an item. It is safe to repeat.

    A late interaction does not bring the item back; posting it again does.
    """
    await service.write(lambda conn: items.delete_items(conn, [id]))
