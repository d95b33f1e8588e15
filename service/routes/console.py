"""What the console shows beyond the public routes. Like them, these need the API key."""

import random
from functools import partial
from typing import Annotated

from fastapi import Query
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import Connection

from foldin.arrays.keytable import MISSING
from foldin.service.console import lookups, search
from foldin.service.console.commands import Commands, commands_for
from foldin.service.console.messages import (
    Card,
    Cards,
    DescribedItem,
    FirstSteps,
    FoundFeatures,
    FoundItems,
    LookupQuery,
    Overview,
    SampleQuery,
    SearchQuery,
    Total,
    UnknownFeatures,
    Users,
)
from foldin.service.console.timeline import Timeline, timeline
from foldin.service.http.openapi import documented
from foldin.service.routes.routing import CurrentService, Router
from foldin.snapshot import Snapshot
from foldin.store import notes
from foldin.store.facts import samples

router = Router("console")
ROWS_PER_READ = 100_000  # The log is applied between reads, so a long search holds up no write.

DRESS: Card = {"id": "sku-1", "fields": {"text": "Blue linen dress"}, "users": 31, "eligible": True}
ONE_MATCH: Total = {"total": 1, "capped": False}
ONE_DAY: Timeline = {
    "unit": "day",
    "starts": ["2026-03-01T00:00:00Z"],
    "counts": [4_210],
    "earlier": 0,
    "later": 0,
    "estimated": False,
}
EMBEDDED: Commands = {
    "program": "/opt/foldin/bin/foldin",
    "flags": "--data-dir /var/lib/foldin/data",
    "needs_password": False,
    "examples": None,
}


def _total(count: int) -> Total:
    return {"total": min(count, search.COUNT_LIMIT), "capped": count > search.COUNT_LIMIT}


@router.get("/console/commands", openapi_extra=documented(answer=EMBEDDED))
async def commands(service: CurrentService) -> Commands:
    """How to run foldin's commands on this server's database. No password is included."""
    return commands_for(service.settings)


@router.get("/console/steps", openapi_extra=documented(answer={"items": True, "asked": False}))
async def first_steps(service: CurrentService) -> FirstSteps:
    """Which of the first steps are done."""
    # The metrics are the one count that all workers share.
    asked = any(
        sample.name == "foldin_rankings_total" and sample.labels["source"] == "model" and sample.value > 0
        for family in text_string_to_metric_families(service.metrics.render({}, {}).decode())
        for sample in family.samples
    )
    return {"items": service.live.snapshot.corpus.listed, "asked": asked}


@router.get("/console/overview", openapi_extra=documented(answer={"timeline": ONE_DAY, "evaluation": None}))
async def overview(service: CurrentService) -> Overview:
    """Interactions over time, and the latest evaluation."""

    def read(conn: Connection) -> Overview:
        evaluation = notes.get_note(conn, notes.EVALUATION)
        return {"timeline": timeline(*samples.sample_times(conn)), "evaluation": evaluation}

    return await service.database.run(read)


@router.get(
    "/console/items",
    openapi_extra=documented(example={"q": "linen dr"}, answer={"items": [DRESS], **ONE_MATCH}),
)
async def item_search(service: CurrentService, query: Annotated[SearchQuery, Query()]) -> FoundItems:
    """Find items by id or by words.

    The item with exactly that id comes first, then those with the most users.
    """
    live, depth = service.live, query.offset + query.n

    def among(rows: slice, snapshot: Snapshot) -> tuple[dict[str, int], int]:
        corpus, found = snapshot.corpus, search.search_items(snapshot, query.q, depth, rows)
        users = corpus.histories.item_counts[found.rows].tolist()
        return dict(zip(corpus.item_ids.take(found.rows), users, strict=True)), found.total

    users_by_id: dict[str, int] = {}
    total = 0
    for start in range(0, len(live.snapshot.corpus.items), ROWS_PER_READ):
        best, count = await live.read(partial(among, slice(start, start + ROWS_PER_READ)))
        users_by_id |= best
        total += count
    ids = sorted(users_by_id, key=lambda id: -users_by_id[id])
    if live.snapshot.corpus.item_row(query.q) != MISSING:
        ids = list(dict.fromkeys([query.q, *ids]))
    items = await live.read(partial(lookups.item_cards, ids=ids[query.offset : depth]))
    return {"items": items, **_total(total)}


@router.post(
    "/console/items", openapi_extra=documented(example={"ids": ["sku-1"]}, answer={"items": [DRESS]})
)
async def item_lookup(service: CurrentService, query: LookupQuery) -> Cards:
    """Read several items at once. Unknown ones are left out, and nothing is changed."""
    read = partial(lookups.item_cards, ids=query.ids, user_id=query.user_id)
    return {"items": await service.live.read(read)}


@router.get(
    "/console/features",
    openapi_extra=documented(
        example={"q": "lin"}, answer={"features": [{"id": "tags:linen", "items": 9}], **ONE_MATCH}
    ),
)
async def feature_search(service: CurrentService, query: Annotated[SearchQuery, Query()]) -> FoundFeatures:
    """Find items' features by words."""

    def find(snapshot: Snapshot) -> FoundFeatures:
        names, counts = snapshot.corpus.feature_names, snapshot.corpus.feature_counts
        rows, total = search.search_features(snapshot.corpus, query.q, query.offset + query.n)
        page = rows[query.offset :].tolist()
        return {"features": [{"id": names[row], "items": int(counts[row])} for row in page], **_total(total)}

    return await service.live.read(find)


@router.post(
    "/console/features",
    openapi_extra=documented(
        example={"item": {"features": {"Tags": "linen"}}},
        answer={"unknown": [{"id": "Tags:linen", "similar": "tags:linen"}]},
    ),
)
async def feature_check(service: CurrentService, query: DescribedItem) -> UnknownFeatures:
    """Find the features of a described item that no stored item has. Nothing is changed."""
    return {"unknown": await service.live.read(partial(lookups.unknown_features, record=dict(query.item)))}


@router.get(
    "/console/users",
    openapi_extra=documented(example={"n": 1}, answer={"users": [{"id": "u1", "items": 14}]}),
)
async def user_sample(service: CurrentService, query: Annotated[SampleQuery, Query()]) -> Users:
    """Some users, drawn anew each time."""
    ids = await service.database.run(samples.sample_user_ids)
    corpus = service.live.snapshot.corpus
    rows = {id: corpus.user_row(id) for id in random.sample(ids, min(query.n, len(ids)))}
    return {
        "users": [
            {"id": id, "items": len(corpus.histories.of(row).items)}
            for id, row in rows.items()
            if row != MISSING
        ]
    }
