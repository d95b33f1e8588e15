"""What callers ask for and what they get back. The descriptions appear in OpenAPI."""

from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StrictBool,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from typing_extensions import TypedDict

from foldin import limits
from foldin.schemas.records import CLOSED, Id, InlineItem, Name, Text, Type, UserDescription


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _flag_or_types(value: object, _union: ValidatorFunctionWrapHandler) -> object:
    """A union would report one fault for each of its members."""
    if isinstance(value, bool):
        return value
    if not isinstance(value, list):
        raise ValueError("must be true, false or a list of interaction types")
    return _TYPES.validate_python(value)


def _feature_name(name: str) -> str:
    if ":" not in name:
        raise ValueError("must be written field:value, such as tags:linen")
    return name


NUMBER = BeforeValidator(_not_boolean)
Ids = Annotated[list[Id], Field(max_length=limits.IDS_PER_QUERY, fail_fast=True)]
Types = Annotated[list[Type], Field(max_length=limits.FIELDS_PER_QUERY, fail_fast=True)]
Filter = dict[str, Any]
Length = Annotated[int, Field(ge=1, le=limits.RANKING_LENGTH), NUMBER]
Days = Annotated[float, Field(gt=0, le=36_500), NUMBER]
ExcludeSeen = Annotated[
    StrictBool | Types,
    WrapValidator(_flag_or_types),
    Field(
        description="Leave out what the user has interacted with (impressions aside), or only what they "
        "met with these types. Disliked items are always left out."
    ),
]
RankingName = Literal["recommend", "similar", "together", "again", "popular", "trending"]
_TYPES: TypeAdapter[list[str]] = TypeAdapter(Types)


class Boost(BaseModel):
    """Lifts or lowers the items that pass a filter. Several that an item passes multiply."""

    model_config = CLOSED

    filter: Filter = Field(description="Which items, in the language of `filter`.")
    by: Annotated[float, Field(ge=1 / limits.BOOST, le=limits.BOOST, allow_inf_nan=False), NUMBER] = Field(
        description="Above 1 always lifts and below 1 always lowers, whatever the sign of the score."
    )


class ItemQuery(BaseModel):
    """What every item ranking takes. Filters apply first, then `boost`, `diversity` and `max_per`."""

    model_config = CLOSED

    n: Length = Field(10, description="How many items to return.")
    offset: Annotated[int, Field(ge=0, lt=limits.RANKING_DEPTH), NUMBER] = Field(
        0, description=f"How many to skip, for paging. `offset + n` may reach {limits.RANKING_DEPTH:,}."
    )
    filter: Filter | None = Field(
        None,
        description="Keeps the items that match, in MongoDB's convention, over features, attributes and "
        "`id`: `$eq`, `$ne`, `$in`, `$nin`, `$lt`, `$lte`, `$gt`, `$gte`, `$exists`, `$and` and `$or`. "
        'In place of a value, `{"$ago": "7d"}` is a time and `{"$item": "brand"}` is a field of the item '
        "that the ranking is about.",
        examples=[{"brand": "Acme", "price": {"$lt": 50}}],
    )
    exclude: Ids | None = Field(None, description="Items to leave out.")
    candidates: Ids | None = Field(
        None, description="Rank only these items, such as search results. An empty list ranks nothing."
    )
    max_per: dict[Name, Annotated[int, Field(ge=1, le=limits.RANKING_DEPTH), NUMBER]] | None = Field(
        None,
        max_length=limits.MAX_PER_FIELDS,
        description="The most items that may share one value of a field, counted over all pages. "
        "An item counts toward each member of a list; one without the field is not limited.",
        examples=[{"brand": 2}],
    )
    boost: list[Boost] | None = Field(
        None,
        max_length=limits.BOOSTS,
        description="Rules that lift or lower items.",
        examples=[[{"filter": {"brand": "Acme"}, "by": 2}]],
    )
    diversity: Annotated[float, Field(ge=0, le=1), NUMBER] = Field(
        0, description="From 0 to 1: how much score to give up for results that are unlike each other."
    )
    fields: list[Name] | None = Field(
        None,
        max_length=limits.FIELDS_PER_QUERY,
        description="Features, attributes or `text` to return with each item; `*` returns them all.",
    )
    exact: bool = Field(False, description="Score every eligible item, bypassing the index.")
    explain: bool = Field(False, description="Return what contributed most to each score.")

    @model_validator(mode="after")
    def _within_depth(self) -> Self:
        if self.offset + self.n > limits.RANKING_DEPTH:
            raise ValueError(f"offset + n is {self.offset + self.n:,}; the limit is {limits.RANKING_DEPTH:,}")
        return self


class UserQuery(ItemQuery):
    """What every item ranking but `/similar` takes."""

    user_id: Id | None = Field(None, description="A user or visitor. What they disliked is left out.")
    item_ids: Ids | None = Field(None, description="A session or cart, oldest first. Never returned.")
    exclude_seen: ExcludeSeen = False


class RecommendQuery(UserQuery):
    """Whom to recommend to: any of a user, a session and an inline record. With none, what is popular."""

    user_id: Id | None = Field(None, description="A user or visitor. An unknown one gets what is popular.")
    user: UserDescription | None = Field(None, description="Metadata for this request alone; not stored.")
    exclude_seen: ExcludeSeen = True


class TogetherQuery(UserQuery):
    """A cart, or one item, to find companions for."""

    item_ids: Ids = Field(min_length=1, description="The items to go with, oldest first. Never returned.")


class AgainQuery(UserQuery):
    """Whose past items to rank."""

    user_id: Id = Field(description="A user or visitor. An unknown one gets an empty list.")
    types: Types | None = Field(
        None, min_length=1, description="Rank only the items that they met with one of these types."
    )


class PopularQuery(UserQuery):
    """Which interactions to count. The window ends at the newest stored interaction."""

    days: Days = Field(30, description="The length of the window.")
    types: Types | None = Field(
        None, min_length=1, description="Count only these types. By default, every positive interaction."
    )


class TrendingQuery(PopularQuery):
    """Which window to compare with the ones before it. It ends at the newest stored interaction."""

    days: Days = Field(7, description="The length of the window.")


class SimilarQuery(ItemQuery):
    """What to find neighbours of: a stored item or an inline record."""

    item_id: Id | None = Field(None, description="A stored item, available or not.")
    item: InlineItem | None = Field(None, description="An item for this request alone; not stored.")

    @model_validator(mode="after")
    def _one_item(self) -> Self:
        if (self.item_id is None) == (self.item is None):
            raise ValueError("give either item_id or item")
        return self


ITEM_QUERIES: dict[RankingName, type[ItemQuery]] = {
    "recommend": RecommendQuery,
    "similar": SimilarQuery,
    "together": TogetherQuery,
    "again": AgainQuery,
    "popular": PopularQuery,
    "trending": TrendingQuery,
}


class FeatureQuery(BaseModel):
    """What both feature rankings take."""

    model_config = CLOSED

    field: Name | None = Field(None, description="Rank only this field's values; `text` holds the words.")
    n: Length = Field(10, description="How many features to return.")


class SimilarFeaturesQuery(FeatureQuery):
    """A feature to find neighbours of."""

    feature: Annotated[Text, AfterValidator(_feature_name)] = Field(
        description="Written `field:value`.", examples=["tags:linen"]
    )


class RecommendFeaturesQuery(FeatureQuery):
    """Whom or what to suggest features for."""

    user_id: Id | None = Field(None, description="Gives what this user likes, such as genres.")
    item_id: Id | None = Field(None, description="Gives what this item lacks, such as tags to add.")

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if (self.user_id is None) == (self.item_id is None):
            raise ValueError("give either user_id or item_id")
        return self


class Contribution(TypedDict):
    """A feature or a past item, and how much of the score it accounts for."""

    id: str
    score: float


class Explanation(TypedDict):
    """Where a score comes from."""

    terms: Annotated[dict[str, float], Field(description="The parts of the score, which add up to it.")]
    match: NotRequired[
        Annotated[dict[str, float], Field(description="The parts of `terms.match`, by the model's terms.")]
    ]
    features: Annotated[list[Contribution], Field(description="The item's features that gave most.")]
    items: Annotated[list[Contribution], Field(description="The past or query items that gave most.")]


class Ranked(TypedDict):
    """One result: an item, or a feature named `field:value`. Scores compare within one query only."""

    id: str
    score: float
    fields: NotRequired[Annotated[dict[str, Any], Field(description="Those asked for that the item has.")]]
    explanation: NotRequired[Explanation]


class Ranking(TypedDict):
    """Results, best first."""

    items: list[Ranked]
    model_version: Annotated[str, Field(description="Opaque; changes when the model learns.")]
    source: Annotated[
        Literal["model", "popular"], Field(description="`popular` when the query told the model nothing.")
    ]
    skipped: NotRequired[
        Annotated[
            list[str],
            Field(description="Unknown ids in the query's lists, and `candidates` that the user disliked."),
        ]
    ]
    warnings: NotRequired[
        Annotated[list[str], Field(description="Likely mistakes, such as a misspelt field.")]
    ]
