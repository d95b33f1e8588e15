"""Translates a message of Segment's tracking API, sent over HTTP or read from an archive.

The events and their properties are those of Segment's e-commerce specification, version 2.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from foldin import limits
from foldin.errors import InvalidInput
from foldin.schemas.records import INTERACTION, Id, Record, causes
from foldin.schemas.weights import Action, Weights, action_of, type_name

VISITOR_PREFIX = "anon:"
# These events are stored under the usual word, so that `exclude_seen: ["purchase"]` covers them too.
# Any other event that has a weight keeps its own name.
TYPES = {
    "product_list_viewed": "impression",
    "product_list_filtered": "impression",
    "product_viewed": "view",
    "product_clicked": "click",
    "product_added": "add_to_cart",
    "wishlist_product_added_to_cart": "add_to_cart",
    "product_removed": "remove_from_cart",
    "product_added_to_wishlist": "add_to_wishlist",
    "product_shared": "share",
    "product_reviewed": "review",
    "order_completed": "purchase",
    "order_refunded": "refund",
    "order_cancelled": "cancel",
    # Version 1 of the specification put the verb first.
    "viewed_product": "view",
    "clicked_product": "click",
    "added_product": "add_to_cart",
    "removed_product": "remove_from_cart",
    "completed_order": "purchase",
    "refunded_order": "refund",
}
ITEM_KEYS = ("product_id", "productId", "item_id", "id", "sku")
ORDER_KEYS = ("order_id", "orderId", "transaction_id")
ID: TypeAdapter[str] = TypeAdapter(Id)


@dataclass(slots=True)
class Message:
    """What one message says. If it is not about a product or a person, only the sender's ids are set."""

    user_id: str | None = None
    visitor_id: str | None = None  # with VISITOR_PREFIX
    interactions: list[Record] = field(default_factory=list)  # validated
    # By position in `interactions`, the `sku` of each product that also has another id.
    skus: dict[int, str] = field(default_factory=dict)
    # A refund or cancellation that lists no products: an interaction without an item, for all of its order.
    whole_refund: Record | None = None
    refunded_order: str | None = None  # of any refund or cancellation
    merge: tuple[str, str] | None = None  # a visitor, and the user who they are
    previous_id: str | None = None  # An alias's `previousId` may name a user instead of that visitor.
    traits: Record = field(default_factory=dict)  # not validated
    faults: list[str] = field(default_factory=list)  # the malformed parts that were left out
    trusted: bool = True  # Only a trusted sender may refund another user's order.


def _id(message: Record, name: str, prefix: str = "") -> str | None:
    if (value := message.get(name)) is None or value == "":
        return None
    try:
        return ID.validate_python(prefix + str(value) if type(value) in (str, int) else value)
    except ValidationError as error:
        raise InvalidInput(f"{name}: {causes(error)[0][1]}", name) from None


def _first(properties: Record, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if (value := properties.get(key)) is not None and value != "":
            return value
    return None


def _number(value: Any) -> Any:
    """Shops' templates often write a number as text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value


def object_at(message: Record, name: str) -> Record:
    value = message.get(name)
    return value if isinstance(value, dict) else {}


@lru_cache(1_024)
def _type_of(event: str, weights: Weights) -> tuple[str, Action] | None:
    name = type_name(event)
    name = TYPES.get(name, name)
    try:
        weights.of(name, None, None)
    except InvalidInput:
        return None
    return name, action_of(name)


def _validate(interaction: Record, faults: list[str]) -> Record | None:
    """A malformed price or timestamp is left out, because the sender will not send its event again."""
    try:
        checked: Record = INTERACTION.validate_python(interaction)
    except ValidationError as error:
        place, cause = causes(error)[0]
        faults.append(f"{place}: {cause}")
        if place in ("item_id", "id", "type") or interaction.pop(place, None) is None:
            return None
        return _validate(interaction, faults)
    return checked


def _add_products(found: Message, message: Record, type: str, action: Action) -> None:
    properties, message_id = object_at(message, "properties"), _id(message, "messageId")
    shared: Record = {"user_id": found.user_id or found.visitor_id, "type": type}
    if timestamp := _first(message, ("timestamp", "originalTimestamp")):
        shared["timestamp"] = timestamp
    if action in (Action.PURCHASE, Action.RETURN):
        shared["order_id"] = _first(properties, ORDER_KEYS)
        if shared["order_id"] is None and action is Action.PURCHASE:
            shared["order_id"] = message_id
    # A quantity would make an event of the shop's own type a purchase, and Segment's views carry one.
    numbers = ("price", "rating") if action in (Action.OTHER, Action.IMPRESSION) else ("price", "quantity")
    listed = properties.get("products") or properties.get("items")
    # An order's own `id` is not a product's.
    keys = ITEM_KEYS if listed or "order_id" not in shared else ("product_id", "productId", "item_id", "sku")
    for line, product in enumerate(listed if isinstance(listed, list) else [properties]):
        if not isinstance(product, dict) or (item_id := _first(product, keys)) is None:
            continue
        interaction = shared | {"item_id": item_id}
        if message_id:
            interaction["id"] = f"{message_id}/{line}" if listed else message_id
        if ranking_id := product.get("ranking_id") or properties.get("ranking_id"):
            interaction["ranking_id"] = ranking_id
        for name in numbers:
            if (value := product.get(name)) is not None and (name != "rating" or type in ("review", "rate")):
                interaction[name] = _number(value)
        if checked := _validate(interaction, found.faults):
            with suppress(InvalidInput):
                if (sku := _id(product, "sku")) and sku != checked["item_id"]:
                    found.skus[len(found.interactions)] = sku
            found.interactions.append(checked)
    names_products = listed or _first(properties, keys) is not None
    if action is Action.RETURN and shared["order_id"] is not None and not names_products:
        refund = _validate(shared | {"item_id": "any", "id": message_id}, found.faults)
        if refund and "order_id" in refund:
            del refund["item_id"]
            found.whole_refund = refund
    if action is Action.RETURN and (first := found.whole_refund or next(iter(found.interactions), None)):
        found.refunded_order = first.get("order_id")


def translate(message: object, weights: Weights, call: str | None = None) -> Message:
    """Raises InvalidInput if the message is malformed. `call` stands in for its `type`."""
    if not isinstance(message, dict):
        raise InvalidInput("a message must be a JSON object")
    found = Message(_id(message, "userId"), _id(message, "anonymousId", VISITOR_PREFIX))
    if not (found.user_id or found.visitor_id):
        raise InvalidInput("userId: a message needs a userId or an anonymousId", "userId")
    call = call or message.get("type") or "track"
    if call == "track":
        if not isinstance(event := message.get("event"), str):
            raise InvalidInput("event: a track call needs the event's name", "event")
        if len(event) <= limits.NAME_LENGTH and (known := _type_of(event, weights)):
            _add_products(found, message, *known)
    elif call == "identify":
        found.traits = object_at(message, "traits") or object_at(object_at(message, "context"), "traits")
        if found.user_id and found.visitor_id:
            found.merge = found.visitor_id, found.user_id
    elif call == "alias":
        previous = _id(message, "previousId", VISITOR_PREFIX)
        if not (found.user_id and previous):
            raise InvalidInput("previousId: an alias call needs a previousId and a userId", "previousId")
        found.merge = previous, found.user_id
        if previous != found.visitor_id:
            found.previous_id = previous.removeprefix(VISITOR_PREFIX)
    return found
