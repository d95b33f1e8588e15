"""A placement's definition, and what its routes take and give. The descriptions appear in OpenAPI."""

import itertools
import math
import re
from typing import Annotated, Any, NotRequired

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StrictBool,
    model_validator,
    with_config,
)
from typing_extensions import TypedDict

from foldin import limits
from foldin.schemas.queries import NUMBER, Filter, Ids, Length, Ranked, Ranking, RankingName
from foldin.schemas.records import CLOSED, Id, Timestamp, epoch_seconds

CONTROL = "control"
DAY_SECONDS = 86_400
NAME_PATTERN = "^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
READ_ONLY_KEYS = ("name", "version", "saved_at", "experiment", "warnings")


def end_seconds(value: object) -> float:
    """The end of a span, in epoch seconds. A date without a time includes that day."""
    whole_day = isinstance(value, str) and re.fullmatch(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}", value)
    return epoch_seconds(value) + (DAY_SECONDS if whole_day else 0)


def _time_as_written(value: Any) -> Any:
    epoch_seconds(value)
    return value


def _name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError("must be up to 64 letters, digits, - and _, and start with a letter or a digit")
    return name


PlacementName = Annotated[str, AfterValidator(_name), Field(json_schema_extra={"pattern": NAME_PATTERN})]
WrittenTime = Annotated[Any, BeforeValidator(_time_as_written, json_schema_input_type=str | float)]
Version = Annotated[int, Field(ge=0, lt=2**31), NUMBER]
Share = Annotated[float, Field(ge=0, le=1), NUMBER]

Pin = TypedDict(
    "Pin",
    {
        "item_id": Id,
        "position": Annotated[int, Field(ge=1, le=limits.RANKING_DEPTH), NUMBER],
        "from": NotRequired[WrittenTime | None],
        "until": NotRequired[WrittenTime | None],
    },
)
Pin.__doc__ = "An item at a fixed position, counted from 1. A date in `until` includes that day, in UTC."
with_config(CLOSED)(Pin)


def pin_span(pin: Pin) -> tuple[float, float]:
    """When a pin starts and ends, in epoch seconds."""
    start, end = pin.get("from"), pin.get("until")
    return -math.inf if start is None else epoch_seconds(start), math.inf if end is None else end_seconds(end)


def _without_clashes(pins: list[Pin]) -> list[Pin]:
    spans = [pin_span(pin) for pin in pins]
    for pin, (start, end) in zip(pins, spans, strict=True):
        if start >= end:
            raise ValueError(f'the pin of "{pin["item_id"]}" ends before it starts')
    for (one, one_span), (other, other_span) in itertools.combinations(zip(pins, spans, strict=True), 2):
        if one_span[0] < other_span[1] and other_span[0] < one_span[1]:
            if one["item_id"] == other["item_id"]:
                raise ValueError(f'"{one["item_id"]}" is pinned twice at the same time')
            if one["position"] == other["position"]:
                raise ValueError(f"two items are pinned to position {one['position']} at the same time")
    return pins


Pins = Annotated[list[Pin], Field(max_length=limits.PINS, fail_fast=True), AfterValidator(_without_clashes)]


@with_config(CLOSED)
class Variant(TypedDict):
    """What a share of the users get. Each key that is given replaces the control's whole key."""

    share: Annotated[Share, Field(gt=0)]
    ranking: NotRequired[RankingName]
    params: NotRequired[dict[str, Any]]
    fallback: NotRequired[RankingName | None]
    pins: NotRequired[Pins]
    rotate: NotRequired[StrictBool]
    explore: NotRequired[Share]


def _within_the_whole(variants: dict[str, Variant]) -> dict[str, Variant]:
    if CONTROL in variants:
        raise ValueError(f'"{CONTROL}" names the users who get no variant; choose another name')
    if round(total := sum(variant["share"] for variant in variants.values()), 9) > 1:
        raise ValueError(f"the shares add up to {total:g}; together they may be at most 1")
    return variants


class Definition(BaseModel):
    """A stored ranking, with its rules."""

    model_config = CLOSED

    ranking: RankingName
    params: dict[str, Any] = Field(
        {}, description="The ranking's own parameters, except those that say whom or what it is for."
    )
    fallback: RankingName | None = Field(None, description="Fills the slots that the ranking leaves empty.")
    pins: Pins = Field([], description="A pinned item must still be available and pass the filters.")
    rotate: StrictBool = Field(False, description="Lower what a user was shown here and ignored.")
    explore: Share = Field(0, description="The share of slots for items that have had little exposure.")
    public: StrictBool = Field(False, description="Whether the public key may ask for its ranking.")
    variants: Annotated[
        dict[PlacementName, Variant], Field(max_length=limits.VARIANTS), AfterValidator(_within_the_whole)
    ] = Field({}, description="Changing these starts a new experiment.")

    @model_validator(mode="before")
    @classmethod
    def _without_read_only_keys(cls, given: Any) -> Any:
        """A stored placement can thus be sent back as it was read."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if key not in READ_ONLY_KEYS}


IfVersion = Annotated[
    Version | None, Field(description="Refuse with a 409 unless this is the stored version; 0 for none.")
]


class Edit(Definition):
    """A placement to store. The read-only keys of a stored one are ignored."""

    if_version: IfVersion = Field(None, exclude=True)


class Promotion(BaseModel):
    """How to end an experiment."""

    model_config = CLOSED

    variant: PlacementName = Field(description="The variant that everyone gets from now on, or `control`.")
    if_version: IfVersion = None


class StoredPlacement(TypedDict):
    """One version of a placement, with its defaults filled in."""

    name: str
    version: int
    saved_at: Annotated[str, Field(description="ISO 8601, in UTC.")]
    experiment: Annotated[int | None, Field(description="The version that started its experiment.")]
    ranking: RankingName
    params: dict[str, Any]
    fallback: RankingName | None
    pins: list[Pin]
    rotate: bool
    explore: float
    public: bool
    variants: dict[str, Variant]
    warnings: NotRequired[Annotated[list[str], Field(description="Likely mistakes, found on saving.")]]


class PlacementList(TypedDict):
    """Every placement, by name."""

    placements: list[StoredPlacement]


class PlacementVersions(TypedDict):
    """One page of a placement's versions, latest first."""

    versions: list[StoredPlacement]
    next_offset: Annotated[int | None, Field(description="The next page's `offset`; null on the last page.")]


class PlacementQuery(BaseModel):
    """Whom and what a placement's ranking is for. Its rules hold beside the placement's own."""

    model_config = CLOSED

    user_id: Id | None = Field(None, description="A user or visitor. Without one, the control answers.")
    item_ids: Ids | None = Field(
        None, description="A product, session or cart, oldest first. `similar` is about the last one."
    )
    n: Length | None = Field(None, description="How many items to return, in place of the placement's `n`.")
    offset: Annotated[int, Field(ge=0, lt=limits.RANKING_DEPTH), NUMBER] = Field(
        0, description="How many to skip, for paging."
    )
    exclude: Ids | None = Field(None, description="Items to leave out.")
    candidates: Ids | None = Field(None, description="Rank only these items.")
    filter: Filter | None = Field(None, description="Keeps the items that match.")


class Preview(PlacementQuery):
    """A ranking to try. It is not logged, and does not count as shown."""

    placement: Definition | None = Field(None, description="A definition to try in place of the stored one.")
    variant: PlacementName | None = Field(None, description="By default, the one that the user would get.")
    at: Timestamp | None = Field(None, description="The time that the pins' dates are compared with.")


class Placed(Ranked):
    """One item of a placement's answer."""

    via: NotRequired[
        Annotated[str, Field(description="`pin`, `explore` or `fallback`; absent for the ranking's own.")]
    ]


class PlacementRanking(Ranking):
    """A placement's answer. Send its `ranking_id` with each interaction that it leads to."""

    items: list[Placed]  # type: ignore[misc]
    ranking_id: Annotated[str | None, Field(description="Null in a preview.")]
    variant: str
