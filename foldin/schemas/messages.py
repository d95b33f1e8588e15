"""What the routes other than rankings take and give. The descriptions appear in OpenAPI."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from foldin import limits
from foldin.schemas.records import CLOSED, Id


class Nothing(BaseModel):
    """No fields. The body may be left out."""

    model_config = CLOSED


class Page(BaseModel):
    model_config = CLOSED

    n: int = Field(100, ge=1, le=limits.RANKING_LENGTH, description="How many to return.")
    offset: int = Field(0, ge=0, lt=2**31, description="How many to skip: the last page's `next_offset`.")


Merge = TypedDict("Merge", {"from": Id, "into": Id})
Merge.__doc__ = "The id that a visitor had, and the user who they turned out to be."
with_config(CLOSED)(Merge)


@with_config(ConfigDict(extra="allow"))
class Patch(TypedDict):
    """A JSON merge patch of the record with this id: objects merge, `null` removes, and the rest replaces."""

    id: Id


class Accepted(TypedDict):
    """The records are committed."""

    accepted: int


class Recorded(TypedDict):
    """The interactions are committed."""

    accepted: Annotated[int, Field(description="How many were new.")]
    duplicates: Annotated[int, Field(description="How many had an `id` that was stored already.")]


class SegmentMessage(TypedDict, total=False):
    """A message of Segment's tracking API. Other members are allowed, and ignored."""

    type: Annotated[str, Field(description="In a batch: `track`, `identify` or `alias`.")]
    userId: str
    anonymousId: Annotated[str, Field(description="`x` is the user `anon:x`.")]
    previousId: Annotated[str, Field(description="For `alias`.")]
    messageId: Annotated[str, Field(description="Makes a retry count once.")]
    timestamp: str
    sentAt: Annotated[str, Field(description="By the same clock as `timestamp`, which it corrects.")]
    event: str
    properties: dict[str, Any]
    traits: dict[str, Any]
    context: Annotated[
        dict[str, Any], Field(description="Its `user_token` proves `userId` to the public key.")
    ]
    writeKey: Annotated[str, Field(description="The key, unless a header has it.")]


class SegmentBatch(TypedDict):
    """Messages of Segment's tracking API."""

    batch: list[SegmentMessage]
    sentAt: NotRequired[str]
    context: NotRequired[Annotated[dict[str, Any], Field(description="Its `user_token` holds for them all.")]]
    writeKey: NotRequired[Annotated[str, Field(description="The key, unless a header has it.")]]


class Tracked(TypedDict):
    """The messages are committed. Only the API key is told the counts."""

    success: Literal[True]
    accepted: NotRequired[Annotated[int, Field(description="How many interactions were new.")]]
    duplicates: NotRequired[Annotated[int, Field(description="How many were stored already.")]]
    dropped: NotRequired[Annotated[int, Field(description="How many messages were not used.")]]
    warnings: NotRequired[
        Annotated[list[str], Field(description="The first faults, each after its message's place.")]
    ]


class StoredInteraction(TypedDict):
    """An interaction as it was sent, with the time that it counts at."""

    user_id: str
    item_id: str
    timestamp: Annotated[str, Field(description="ISO 8601, in UTC.")]
    type: NotRequired[str]
    weight: NotRequired[float]
    rating: NotRequired[float]
    id: NotRequired[str]
    quantity: NotRequired[float]
    price: NotRequired[float]
    order_id: NotRequired[str]
    ranking_id: NotRequired[str]


class History(TypedDict):
    """One page of a user's interactions, latest first."""

    interactions: list[StoredInteraction]
    next_offset: Annotated[int | None, Field(description="The next page's `offset`; null on the last page.")]


class Failure(TypedDict):
    """Work of the trainer that failed when it was last tried. Times are ISO 8601."""

    work: str
    error: str
    attempts: int
    since: str
    retry_at: str


class ModelStatus(TypedDict):
    """What this process serves, and what the trainer has left to do."""

    version: Annotated[str, Field(description="Opaque; the `model_version` of rankings.")]
    state: Annotated[
        Literal["idle", "training", "stalled"],
        Field(
            description="`idle`: everything stored is learned and served here, and no retrain is due. "
            "`stalled`: there is work and no live trainer."
        ),
    ]
    pending: Annotated[int, Field(description="Interactions that are not learned yet.")]
    lag_seconds: Annotated[float, Field(description="How long the oldest of them has waited.")]
    users: int
    items: int
    interactions: int
    trainer_alive: bool
    activity: Annotated[dict[str, Any] | None, Field(description="A running build's stage and progress.")]
    error: Annotated[str | None, Field(description="What is failing, or why the last model was rejected.")]
    failures: list[Failure]
    generation: Annotated[int | None, Field(description="The training from scratch that is being served.")]
    previous_generation: Annotated[int | None, Field(description="The one that a rollback returns to.")]
    trained_at: Annotated[str | None, Field(description="When `generation` was trained; ISO 8601.")]
    report: Annotated[dict[str, Any] | None, Field(description="What that training chose and measured.")]


class Health(TypedDict):
    """The probe passed."""

    status: Literal["ok"]


class Problem(TypedDict):
    """What went wrong, as an RFC 9457 problem document."""

    type: str
    title: str
    status: int
    detail: Annotated[str, Field(description="The cause and, where there is one, the next step.")]
    field: NotRequired[Annotated[str, Field(description="The place at fault, such as `[3].features.brand`.")]]
    request_id: NotRequired[Annotated[str, Field(description="Also in `X-Request-ID` and in the log.")]]
