"""What the console shows beyond the public routes. Like them, these need the API key."""

import random
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection
from typing_extensions import TypedDict

from foldin.arrays import Array
from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.catalogue import ALL_FIELDS
from foldin.schemas.messages import Nothing
from foldin.schemas.records import CLOSED, Id, Text
from foldin.service.console import search
from foldin.service.console.timeline import Timeline, timeline
from foldin.service.http.routing import Routes
from foldin.service.service import Service
from foldin.snapshot import Snapshot
from foldin.store import notes, samples

routes = Routes("console")
MOST = 200
SEARCH_LENGTH = 1_000
ROWS_PER_TURN = 200_000  # the log is applied between turns, so a long search holds up no write


class Sample(BaseModel):
    model_config = CLOSED

    n: int = Field(12, ge=1, le=MOST, description="How many to return.")


class Search(Sample):
    q: Text = Field("", max_length=SEARCH_LENGTH, description="An id, or the starts of words.")


class Lookup(BaseModel):
    model_config = CLOSED

    ids: list[Id] = Field(max_length=MOST)


class Overview(TypedDict):
    """What the overview shows beside `GET /model`."""

    timeline: Timeline
    evaluation: Annotated[dict[str, Any] | None, Field(description="The last `foldin evaluate` report.")]


class Card(TypedDict):
    id: str
    fields: dict[str, Any]
    users: Annotated[int, Field(description="How many users have a positive interaction with it.")]
    eligible: bool


class Cards(TypedDict):
    """Items, with all their fields."""

    items: list[Card]


class Counted(TypedDict):
    id: str
    items: Annotated[int, Field(description="How many items have the feature, or are in the history.")]


class Features(TypedDict):
    """Features, the commonest first."""

    features: list[Counted]


class Users(TypedDict):
    """Users who have interactions."""

    users: list[Counted]


DRESS: Card = {"id": "sku-1", "fields": {"text": "Blue linen dress"}, "users": 31, "eligible": True}
ONE_DAY: Timeline = {
    "unit": "day",
    "starts": ["2026-03-01T00:00:00Z"],
    "counts": [4_210],
    "earlier": 0,
    "later": 0,
    "estimated": False,
}


def _cards(snapshot: Snapshot, rows: Array) -> list[Card]:
    corpus, rows = snapshot.corpus, rows[rows != MISSING]
    return [
        {
            "id": corpus.item_ids[row],
            "fields": fields,
            "users": int(corpus.histories.item_counts[row]),
            "eligible": bool(corpus.eligible[row]),
        }
        for row, fields in zip(rows.tolist(), snapshot.catalogue.fields_of(rows, [ALL_FIELDS]), strict=True)
    ]


def _cards_by_id(ids: list[str], snapshot: Snapshot) -> list[Card]:
    return _cards(snapshot, snapshot.corpus.item_rows(ids))


@routes.get("/console/overview", answer={"timeline": ONE_DAY, "evaluation": None})
async def overview(service: Service, _: Nothing) -> Overview:
    """Interactions over time, and the latest evaluation."""

    def read(conn: Connection) -> Overview:
        evaluation = notes.get_note(conn, notes.EVALUATION)
        return {"timeline": timeline(*samples.sample_times(conn)), "evaluation": evaluation}

    return await service.database.run(read)


@routes.get("/console/items", example={"q": "linen dr"}, answer={"items": [DRESS]})
async def item_search(service: Service, query: Search) -> Cards:
    """Find items by id or by words.

    The item with exactly that id comes first, then those with the most users.
    """

    def among(rows: slice, snapshot: Snapshot) -> list[Card]:
        return _cards(snapshot, search.search_items(snapshot, query.q, query.n, rows))

    live, found = service.live, []
    for start in range(0, len(live.snapshot.corpus.items), ROWS_PER_TURN):
        found += await live.read(partial(among, slice(start, start + ROWS_PER_TURN)))
    found.sort(key=lambda card: -card["users"])
    distinct = {card["id"]: card for card in _cards_by_id([query.q], live.snapshot) + found}
    return {"items": list(distinct.values())[: query.n]}


@routes.post("/console/items", example={"ids": ["sku-1"]}, answer={"items": [DRESS]})
async def item_lookup(service: Service, query: Lookup) -> Cards:
    """Read several items at once. Unknown ones are left out, and nothing is changed."""
    return {"items": await service.live.read(partial(_cards_by_id, query.ids))}


@routes.get(
    "/console/features", example={"q": "lin"}, answer={"features": [{"id": "tags:linen", "items": 9}]}
)
async def feature_search(service: Service, query: Search) -> Features:
    """Find items' features by words."""

    def find(snapshot: Snapshot) -> list[Counted]:
        corpus = snapshot.corpus
        rows = search.search_features(corpus, query.q, query.n).tolist()
        return [{"id": corpus.feature_names[row], "items": int(corpus.feature_counts[row])} for row in rows]

    return {"features": await service.live.read(find)}


@routes.get("/console/users", example={"n": 1}, answer={"users": [{"id": "u1", "items": 14}]})
async def user_sample(service: Service, query: Sample) -> Users:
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
