"""Segment's tracking API, which RudderStack's libraries speak too."""

from typing import Annotated

from fastapi import Body, Path
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from foldin.errors import NotFound, Refused
from foldin.schemas.messages import SegmentBatch, SegmentMessage, Tracked
from foldin.service.browsers.events import Receipt
from foldin.service.http.access import Caller, Key, Permission
from foldin.service.http.openapi import documented
from foldin.service.routes.routing import CurrentCaller, CurrentService, Router, described_as
from foldin.service.service import Service

router = Router("tracking", Permission.EVENTS, fast=True)
MessageBody = Annotated[bytes, Body(), described_as(SegmentMessage)]
# Analytics.js shortens each call's name to its first letter.
CALLS = {call[0]: call for call in ("track", "identify", "alias", "batch", "page", "screen", "group")}
OTHER_CALLS = ["page", "screen", "group", *CALLS]
BYTES_PER_REQUEST = 2**10  # Under the rate limit, a body counts as at least one request for each of these.
VIEW = {
    "type": "track",
    "anonymousId": "7f3a",
    "messageId": "m-1",
    "event": "Product Viewed",
    "properties": {"product_id": "sku-1"},
}
ONE: Tracked = {"success": True, "accepted": 1, "duplicates": 0, "dropped": 0}
NONE = ONE | {"accepted": 0}
ERRORS = [400]


class Signed(TypedDict, total=False):
    writeKey: str


SIGNED = TypeAdapter(Signed)


def _key_in(service: Service, body: bytes) -> Key:
    """`sendBeacon` cannot set a header, and several of Segment's libraries do not."""
    try:
        # This skips the other members without building them, since anyone may have sent the body.
        sent = SIGNED.validate_json(body or b"{}").get("writeKey", "")
    except ValidationError:
        raise Refused(
            400, "the body must be a JSON object, with the key in writeKey or in a header"
        ) from None
    return service.access.key_for(sent.strip().encode(), Permission.EVENTS)


async def _track(service: Service, caller: Caller, call: str, body: bytes) -> Tracked:
    key, rates, by_size = caller.key, service.access.rates, 1 + len(body) // BYTES_PER_REQUEST
    if key is not Key.API:
        rates.check(caller.client)  # Others of this client's requests may have come while the body did.
        try:
            key = key or _key_in(service, body)
        finally:
            rates.spend(caller.client, 0 if key is Key.API else by_size)
    if call not in CALLS.values():
        raise NotFound("Segment's tracking API has no such call; /docs lists the routes")

    def charge(cost: int) -> None:
        if key is Key.PUBLIC and cost > by_size:
            rates.spend(caller.client, cost - by_size)

    return _answer(await service.track(call, key is Key.API, body, charge), key)


def _answer(receipt: Receipt, key: Key) -> Tracked:
    outcomes, answer = receipt.outcomes, Tracked(success=True)
    if outcomes["needs_token"] and outcomes["needs_token"] == outcomes.total():
        raise Refused(403, "; ".join(receipt.warnings), "user_token")
    if key is Key.API:  # The counts would tell a stranger whether a user has an order or an event.
        dropped = outcomes.total() - outcomes["stored"] - outcomes["identified"]
        answer |= {"accepted": receipt.accepted, "duplicates": receipt.duplicates, "dropped": dropped}
    if receipt.warnings:
        answer["warnings"] = receipt.warnings
    return answer


@router.post("/v1/track", openapi_extra=documented(VIEW, ONE, ERRORS))
async def track(service: CurrentService, caller: CurrentCaller, body: MessageBody) -> Tracked:
    """Record one of Segment's e-commerce events.

    Each of its products becomes an interaction. An event that is not about a product is dropped.
    """
    return await _track(service, caller, "track", body)


@router.post("/v1/identify", openapi_extra=documented({"anonymousId": "7f3a", "userId": "u1"}, NONE, ERRORS))
async def identify(service: CurrentService, caller: CurrentCaller, body: MessageBody) -> Tracked:
    """Merge the visitor `anonymousId` into the user `userId`.

    Only the traits that the setting `traits` lists are stored.
    """
    return await _track(service, caller, "identify", body)


@router.post("/v1/alias", openapi_extra=documented({"previousId": "7f3a", "userId": "u1"}, NONE, ERRORS))
async def alias(service: CurrentService, caller: CurrentCaller, body: MessageBody) -> Tracked:
    """Merge the visitor or user `previousId` into the user `userId`."""
    return await _track(service, caller, "alias", body)


@router.post("/v1/batch", openapi_extra=documented({"batch": [VIEW | {"messageId": "m-2"}]}, ONE, ERRORS))
async def batch(
    service: CurrentService, caller: CurrentCaller, body: Annotated[bytes, Body(), described_as(SegmentBatch)]
) -> Tracked:
    """Take many of Segment's messages. One that cannot be used is dropped, and the rest are stored."""
    return await _track(service, caller, "batch", body)


@router.post("/v1/{call}", openapi_extra=documented({"anonymousId": "7f3a"}, NONE | {"dropped": 1}, ERRORS))
async def other_call(
    service: CurrentService,
    caller: CurrentCaller,
    call: Annotated[str, Path(json_schema_extra={"enum": [*OTHER_CALLS]})],
    body: MessageBody,
) -> Tracked:
    """Segment's other calls, which are counted and dropped, and the one-letter names of all calls."""
    return await _track(service, caller, CALLS.get(call, call), body)
