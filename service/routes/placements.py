"""Storing placements, trying them, and reading their reports."""

from typing import Annotated, Any

from fastapi import Query
from sqlalchemy import Connection

from foldin.errors import InvalidInput
from foldin.placements.plans import as_control, checked
from foldin.schemas.messages import Page
from foldin.schemas.placements import (
    CONTROL,
    Edit,
    PlacementList,
    PlacementName,
    PlacementRanking,
    PlacementVersions,
    Preview,
    Promotion,
    StoredPlacement,
)
from foldin.schemas.reports import Report, ReportQuery
from foldin.service.http.openapi import documented
from foldin.service.routes.routing import CurrentService, Router
from foldin.store.placements import definitions
from foldin.store.placements.definitions import Saved

router = Router("placements")
HOME: dict[str, Any] = {"ranking": "recommend", "params": {"n": 2}, "fallback": "popular", "rotate": True}
SAVED_AT = "2027-02-01T09:00:00Z"
STORED = {"name": "home", "version": 1, "saved_at": SAVED_AT, "experiment": None} | HOME
STORED |= {"pins": [], "explore": 0, "public": False, "variants": {}}
PREVIEW = {
    "items": [{"id": "sku-7", "score": 0.92}, {"id": "sku-3", "score": 41, "via": "fallback"}],
    "model_version": "3.1842",
    "source": "model",
    "ranking_id": None,
    "variant": CONTROL,
}
COUNTS = {"rankings": 8000, "clicks": 400, "click_rate": 0.05, "orders": 31, "revenue": 912.5}
REPORT = {
    "placement": "home",
    "from": SAVED_AT,
    "until": None,
    "experiment": None,
    "experiments": [],
    "variants": {CONTROL: {"users": 5000, **COUNTS, "orders_per_user": 0.04, "revenue_per_user": 1.2}},
    "verdict": None,
    "split_is_off": False,
    "warnings": [],
    "daily": [{"day": "2027-02-01", "variants": {CONTROL: COUNTS}}],
}


@router.get("/placements", openapi_extra=documented(answer={"placements": [STORED]}))
async def list_placements(service: CurrentService) -> PlacementList:
    """Every placement, in order of name."""
    return {
        "placements": [saved.document() for saved in await service.database.run(definitions.read_placements)]
    }


@router.put("/placements/{name}", openapi_extra=documented(example=HOME, answer=STORED, errors=[409]))
async def put_placement(service: CurrentService, name: PlacementName, edit: Edit) -> StoredPlacement:
    """Create or replace a placement. It is in force on every replica within a second.

    Each change is kept as a version. Changing the `variants` starts a new experiment.
    """
    definition = checked(edit)
    saved = await service.database.run(
        lambda conn: definitions.save_placement(conn, name, definition, edit.if_version)
    )
    await service.placements.refresh()
    document = saved.document()
    if warnings := service.placements.warnings(name):
        document["warnings"] = warnings
    return document


@router.get("/placements/{name}", openapi_extra=documented(answer=STORED, errors=[404]))
async def get_placement(service: CurrentService, name: PlacementName) -> StoredPlacement:
    """A placement's current version."""
    return (await service.database.run(lambda conn: definitions.get_placement(conn, name))).document()


@router.delete("/placements/{name}", status_code=204, openapi_extra=documented())
async def delete_placement(service: CurrentService, name: PlacementName) -> None:
    """Stop serving a placement. It is safe to repeat, and its versions are kept."""
    await service.database.run(lambda conn: definitions.delete_placement(conn, name))
    await service.placements.refresh()


@router.get(
    "/placements/{name}/versions",
    openapi_extra=documented({"n": 20}, {"versions": [STORED], "next_offset": None}, [404]),
)
async def get_placement_versions(
    service: CurrentService, name: PlacementName, page: Annotated[Page, Query()]
) -> PlacementVersions:
    """A placement's versions, latest first, in pages. To return to one, PUT it."""
    found = await service.database.run(
        lambda conn: definitions.read_versions(conn, name, page.n + 1, page.offset)
    )
    next_offset = page.offset + page.n if len(found) > page.n else None
    return {"versions": [saved.document() for saved in found[: page.n]], "next_offset": next_offset}


@router.post("/placements/{name}/promote", openapi_extra=documented({"variant": CONTROL}, STORED, [404, 409]))
async def promote_variant(
    service: CurrentService, name: PlacementName, promotion: Promotion
) -> StoredPlacement:
    """End the experiment, and give everyone one of its variants or the control.

    The experiment's report stays, under its `id`.
    """

    def promote(conn: Connection) -> Saved:
        saved = definitions.get_placement(conn, name)
        if promotion.variant not in (CONTROL, *saved.definition["variants"]):
            raise InvalidInput(f'variant: the placement has no variant "{promotion.variant}"', "variant")
        version = saved.version if promotion.if_version is None else promotion.if_version
        return definitions.save_placement(
            conn, name, as_control(saved.definition, promotion.variant), version
        )

    promoted = await service.database.run(promote)
    await service.placements.refresh()
    return promoted.document()


@router.post("/placements/{name}/preview", openapi_extra=documented({"user_id": "u1"}, PREVIEW, [404]))
async def preview_placement(
    service: CurrentService, name: PlacementName, preview: Preview
) -> PlacementRanking:
    """Try a placement, or a definition that is not saved yet.

    The answer is not logged, and does not count as shown.
    """
    return await service.placements.preview(name, preview)


@router.get("/placements/{name}/report", openapi_extra=documented({"from": "2020-01-01"}, REPORT, [404]))
async def get_placement_report(
    service: CurrentService, name: PlacementName, query: Annotated[ReportQuery, Query()]
) -> Report:
    """Rankings, clicks, orders and revenue by variant and by day, and whether there is a winner.

    The intervals hold however often the report is read.
    """
    return await service.placements.report(name, query)
