"""Users, their histories, merges and erasure."""

from functools import partial
from typing import Annotated, cast

from fastapi import Body, Query
from sqlalchemy import Connection

from foldin.schemas.messages import Accepted, History, Merge, Page, Patch, StoredInteraction
from foldin.schemas.records import Id, Record, User
from foldin.service.http.openapi import documented
from foldin.service.routes.interactions import PURCHASE
from foldin.service.routes.routing import CurrentService, Router, described_as
from foldin.service.writes.batches import Patches, Users
from foldin.store.facts import history, users

router, batches = Router("users"), Router("users", fast=True)
SHOPPER = {"id": "u1", "features": {"country": "NO", "segments": ["outdoor"]}}
LOGIN = {"from": "visitor-81", "into": "u1"}


@batches.post("/users", openapi_extra=documented(example=SHOPPER, answer={"accepted": 1}))
async def post_users(
    service: CurrentService, body: Annotated[bytes, Body(), described_as(User | Users)]
) -> Accepted:
    """Create or replace one user's metadata, or an array of users', whole or not at all.

    It is optional: a user who only has interactions needs no record.
    """
    answer: Accepted = await service.store("users", body)
    return answer


@batches.patch(
    "/users", openapi_extra=documented([{"id": "u1", "features": {"country": "SE"}}], {"accepted": 1}, [404])
)
async def patch_users(
    service: CurrentService, body: Annotated[bytes, Body(), described_as(Patch | Patches)]
) -> Accepted:
    """Change parts of many users' records, all or none.

    The body is an array of JSON merge patches, each with its user's `id`. An unknown id is a 404.
    """
    answer: Accepted = await service.store("user patches", body)
    return answer


@router.post("/users/merge", openapi_extra=documented(example=LOGIN, answer=LOGIN, errors=(409,)))
async def merge_users(service: CurrentService, merge: Merge) -> Merge:
    """Join a visitor to the user who they logged in as. It is safe to repeat.

    The visitor's interactions, late ones too, count as the user's, and both ids get the same rankings.
    """
    write = partial(service.write, lambda conn: users.merge_users(conn, merge["from"], merge["into"]))
    owner = await service.merge(write)
    return {"from": merge["from"], "into": owner}


@router.get("/users/{id}", openapi_extra=documented(answer=SHOPPER))
async def get_user(service: CurrentService, id: Id) -> User:
    """A user's record.

    For a user who only has interactions it holds just the id. A merged visitor's id gives the user's.
    """
    return cast(User, await service.database.run(lambda conn: users.get_user(conn, id)))


@router.patch(
    "/users/{id}", openapi_extra=documented(example={"features": {"country": "NO"}}, answer=SHOPPER)
)
async def patch_user(service: CurrentService, id: Id, patch: Record) -> User:
    """Change part of a user's record.

    The body is a JSON merge patch: objects merge, `null` removes, and anything else replaces.
    """
    return cast(User, await service.write(lambda conn: users.patch_user(conn, id, patch)))


@router.delete("/users/{id}", status_code=204, openapi_extra=documented())
async def delete_user(service: CurrentService, id: Id) -> None:
    """Erase a user: their interactions, metadata, merged ids and own weights. It is safe to repeat."""
    await service.write(lambda conn: users.delete_user(conn, id), long=True)
    await service.placements.sync()


@router.get(
    "/users/{id}/interactions",
    openapi_extra=documented(example={"n": 20}, answer={"interactions": [PURCHASE], "next_offset": None}),
)
async def get_history(service: CurrentService, id: Id, page: Annotated[Page, Query()]) -> History:
    """A user's interactions, latest first, in pages.

    Those of visitors who were merged into the user are among them.
    """

    def read(conn: Connection) -> list[Record]:
        found = history.user_history(conn, id, page.n + 1, page.offset)
        if not found:
            users.get_user(conn, id)  # tells an unknown user from an empty page
        return found

    found = cast(list[StoredInteraction], await service.database.run(read))
    next_offset = page.offset + page.n if len(found) > page.n else None
    return {"interactions": found[: page.n], "next_offset": next_offset}
