"""What the console's routes take and give. The descriptions appear in OpenAPI."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from foldin.schemas.records import CLOSED, Id, InlineItem, Text
from foldin.service.console.search import COUNT_LIMIT
from foldin.service.console.timeline import Timeline

PAGE_LENGTH = 200
QUERY_LENGTH = 1_000
Reaction = Literal["returned", "partly returned", "disliked"]


class SampleQuery(BaseModel):
    model_config = CLOSED

    n: int = Field(12, ge=1, le=PAGE_LENGTH, description="How many to return.")


class SearchQuery(SampleQuery):
    q: Text = Field("", max_length=QUERY_LENGTH, description="An id, or the starts of words.")
    offset: int = Field(0, ge=0, lt=COUNT_LIMIT, description="How many matches to skip.")


class LookupQuery(BaseModel):
    model_config = CLOSED

    ids: list[Id] = Field(max_length=PAGE_LENGTH)
    user_id: Id | None = Field(None, description="Adds this user's `reaction` to each item.")


class DescribedItem(BaseModel):
    model_config = CLOSED

    item: InlineItem


class Overview(TypedDict):
    """What the overview shows beside `GET /model`."""

    timeline: Timeline
    evaluation: Annotated[dict[str, Any] | None, Field(description="The last `foldin evaluate` report.")]


class FirstSteps(TypedDict):
    """How far a new installation has come."""

    items: Annotated[bool, Field(description="Whether an item's record was ever stored.")]
    asked: Annotated[bool, Field(description="Whether the model has answered since this server started.")]


class Card(TypedDict):
    id: str
    fields: dict[str, Any]
    users: Annotated[int, Field(description="How many users have a positive interaction with it.")]
    eligible: bool
    reaction: NotRequired[Reaction]


class Cards(TypedDict):
    """Items, with all their fields."""

    items: list[Card]


class Total(TypedDict):
    total: Annotated[int, Field(description=f"How many match, up to {COUNT_LIMIT:,}.")]
    capped: Annotated[bool, Field(description="Whether there are more than `total`.")]


class FoundItems(Cards, Total):
    """One page of the items that match."""


class Counted(TypedDict):
    id: str
    items: Annotated[int, Field(description="How many items have the feature, or are in the history.")]


class FoundFeatures(Total):
    """One page of the features that match, the commonest first."""

    features: list[Counted]


class UnknownFeature(TypedDict):
    id: str
    similar: Annotated[str | None, Field(description="A stored feature that may have been meant.")]


class UnknownFeatures(TypedDict):
    """The features that no stored item has."""

    unknown: list[UnknownFeature]


class Users(TypedDict):
    """Users who have interactions."""

    users: list[Counted]
