"""A placement's report. The descriptions appear in OpenAPI."""

from typing import Annotated, Literal, NotRequired, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator
from typing_extensions import TypedDict

from foldin.schemas.placements import Version, end_seconds
from foldin.schemas.records import CLOSED, Timestamp

Metric = Literal["click_rate", "orders_per_user", "revenue_per_user"]


class ReportQuery(BaseModel):
    """Which answers to report on. By default, those since the variants last changed."""

    model_config = CLOSED

    start: Timestamp | None = Field(None, alias="from", description="Only answers from this time on.")
    until: Annotated[float, BeforeValidator(end_seconds, json_schema_input_type=str | float)] | None = Field(
        None, description="Only answers before this time. A date includes that day, in UTC."
    )
    experiment: Version | Literal["all"] | None = Field(
        None, description="An experiment's `id`; or `all`, for the placement's whole life without lifts."
    )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start is not None and self.until is not None and self.start > self.until:
            raise ValueError("from is later than until")
        return self


class Counts(TypedDict):
    """What a variant's answers led to."""

    rankings: int
    clicks: Annotated[int, Field(description="Each item of an answer counts once.")]
    click_rate: Annotated[float, Field(description="Clicks for each ranking.")]
    orders: Annotated[int, Field(description="Purchases within seven days of a click, less returns.")]
    revenue: float


class Lift(TypedDict):
    """A change from the control, where 0.1 is 10% more. The interval holds however often it is read."""

    estimate: Annotated[float | None, Field(description="Null while the control has none.")]
    low: float
    high: Annotated[float | None, Field(description="Null while the control has none.")]


class VariantReport(Counts):
    """One variant's results."""

    users: Annotated[int, Field(description="The people whose first answer came from this variant.")]
    orders_per_user: Annotated[float, Field(description="Over all that they bought, clicked or not.")]
    revenue_per_user: float
    lift: NotRequired[dict[Metric, Lift]]


class Experiment(TypedDict):
    """A span of time with one set of variants."""

    id: Annotated[int, Field(description="The version that started it.")]
    started_at: str
    ended_at: str | None
    shares: dict[str, float]


class Verdict(TypedDict):
    """Whether there is a winner yet."""

    winner: str | None
    metric: Metric | None
    text: str


class Day(TypedDict):
    """The answers of one day in UTC, and what they led to, then or later."""

    day: str
    variants: dict[str, Counts]


_Span = TypedDict("_Span", {"from": str, "until": str | None})


class Report(_Span):
    """What a placement served, and what that earned."""

    placement: str
    experiment: Annotated[Experiment | None, Field(description="The one that this report is about.")]
    experiments: Annotated[list[Experiment], Field(description="All of the placement's, latest first.")]
    variants: dict[str, VariantReport]
    verdict: Verdict | None
    split_is_off: Annotated[bool, Field(description="The users are not split as the shares say.")]
    warnings: list[str]
    daily: list[Day]
