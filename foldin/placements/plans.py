"""Checking a definition, and preparing the queries of each of its variants."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import orjson
from pydantic import TypeAdapter

from foldin import limits
from foldin.arrays.keys import ITEMS
from foldin.errors import InvalidInput, TooLarge
from foldin.ranking.rules.parsing import ItemFields, parse_rules
from foldin.schemas.placements import CONTROL, Definition, PlacementQuery, pin_span
from foldin.schemas.queries import ITEM_QUERIES, ItemQuery, RankingName, RecommendQuery
from foldin.schemas.records import Record, validate_record

# These say whom or what a ranking is for, so they come with each request.
REQUEST_ONLY = ("user_id", "user", "item_id", "item_ids", "item", "offset")
# The parameter that a ranking cannot do without, and a value with which its other parameters are checked.
SUBJECTS: dict[RankingName, Record] = {
    "similar": {"item_id": "?"},
    "together": {"item_ids": ["?"]},
    "again": {"user_id": "?"},
}
NEEDED_IN_REQUEST = {"similar": "item_ids", "together": "item_ids", "again": "user_id"}
ADAPTERS: dict[RankingName, TypeAdapter[Any]] = {
    name: TypeAdapter(kind) for name, kind in ITEM_QUERIES.items()
}
# What pinned and explored items are chosen and described by.
SHARED_WITH_EXTRAS = ("filter", "exclude", "candidates", "fields", "explain")


class TimedPin(NamedTuple):
    start: float
    end: float
    position: int  # from 0
    item_key: int


class Template(NamedTuple):
    """A ranking's checked parameters, which each request completes."""

    ranking: RankingName
    query: ItemQuery

    def lacks(self, request: PlacementQuery) -> str | None:
        """The parameter that this ranking needs and the request does not have."""
        needed = NEEDED_IN_REQUEST.get(self.ranking)
        return needed if needed and not getattr(request, needed) else None

    def completed(self, request: PlacementQuery, n: int) -> ItemQuery:
        query, item_ids, exclude = self.query, request.item_ids, request.exclude
        changes: Record = {"n": n, "offset": request.offset}
        if self.ranking == "similar" and item_ids:
            changes["item_id"], exclude = item_ids[-1], item_ids[:-1] + (exclude or [])
        else:
            changes["user_id"], changes["item_ids"] = request.user_id, item_ids
        if exclude:
            changes["exclude"] = exclude + (query.exclude or [])
        if (candidates := request.candidates) is not None:
            allowed = set(candidates if query.candidates is None else query.candidates)
            changes["candidates"] = [item_id for item_id in candidates if item_id in allowed]
        return query.model_copy(update=changes)


@dataclass(slots=True)
class Plan:
    """How one variant answers."""

    variant: str
    main: Template
    fallback: Template | None
    # Pinned and explored items need not be in the ranking at all, so each has a query of its own.
    pinned: Template
    trials: Template | None  # None for `recommend`, whose own scores are the user's taste
    exclude_seen: bool | list[str]
    pins: list[TimedPin]
    rotate: bool
    explore: float
    needs_item: bool  # its rules use `$item`


@contextmanager
def _within(place: str) -> Iterator[None]:
    """Report a fault in a ranking's parameters at its place in the definition."""
    try:
        yield
    except (InvalidInput, TooLarge) as error:
        if error.field and str(error).startswith(error.field):
            raise type(error)(f"{place}.{error}", f"{place}.{error.field}") from None
        raise type(error)(f"{place}: {error}", place) from None


def _parameters_of(*rankings: RankingName | None) -> set[str]:
    """A placement knows the user even where its ranking does not, so each takes `exclude_seen`."""
    names = {name for ranking in rankings if ranking for name in ITEM_QUERIES[ranking].model_fields}
    return (names | {"exclude_seen"}) - set(REQUEST_ONLY)


def _template(ranking: RankingName, params: Record) -> Template:
    taken = {name: value for name, value in params.items() if name in ITEM_QUERIES[ranking].model_fields}
    return Template(ranking, validate_record(ADAPTERS[ranking], taken | SUBJECTS.get(ranking, {})))


def _plan(variant: str, keys: Record) -> Plan:
    ranking, fallback, params = keys["ranking"], keys["fallback"], keys["params"]
    for name in params:
        if name in REQUEST_ONLY:
            raise InvalidInput(f"{name}: comes with each request, and cannot be stored", name)
        if name not in _parameters_of(ranking, fallback):
            raise InvalidInput(f"{name[:80]}: is not a parameter of {ranking}", name[:80])
    if ranking == "recommend":  # its fallback should not bring back what it left out
        params = {"exclude_seen": True} | params
    main = _template(ranking, params)
    item_fields = ItemFields()
    parse_rules(main.query, item_fields)
    seen = cast(RecommendQuery, _template("recommend", {"exclude_seen": False} | params).query)
    shared = {name: params[name] for name in SHARED_WITH_EXTRAS if name in params}
    return Plan(
        variant,
        main,
        fallback and _template(fallback, params),
        _template("recommend", shared),
        None if ranking == "recommend" else _template("recommend", shared | {"max_per": main.query.max_per}),
        seen.exclude_seen,
        [TimedPin(*pin_span(pin), pin["position"] - 1, ITEMS.key(pin["item_id"])) for pin in keys["pins"]],
        keys["rotate"],
        keys["explore"],
        bool(item_fields.names),
    )


def as_control(definition: Record, variant: str) -> Record:
    """The definition that gives everyone what this variant gives, with no variants."""
    overrides = {} if variant == CONTROL else definition["variants"][variant]
    keys: Record = {key: overrides.get(key, value) for key, value in definition.items()}
    keys["variants"] = {}
    if overrides and "params" not in overrides:  # of the control's, it inherits those that it can use
        usable = _parameters_of(keys["ranking"], keys["fallback"])
        keys["params"] = {name: value for name, value in keys["params"].items() if name in usable}
    return keys


def plans_of(definition: Record) -> dict[str, Plan]:
    """Each variant's plan, the control's first. Raises InvalidInput for parameters that cannot work."""
    plans = {}
    for variant in (CONTROL, *definition["variants"]):
        with _within("params" if variant == CONTROL else f"variants.{variant}.params"):
            plans[variant] = _plan(variant, as_control(definition, variant))
    return plans


def checked(definition: Definition) -> Record:
    """The definition as it is stored, with its defaults filled in."""
    record = {key: getattr(definition, key) for key in Definition.model_fields}
    try:
        text = orjson.dumps(record)
    except TypeError as error:
        raise InvalidInput(f"params: cannot be stored as JSON ({error})", "params") from None
    if len(text) > limits.PLACEMENT_BYTES:
        raise TooLarge(f"the placement has {len(text):,} bytes; the limit is {limits.PLACEMENT_BYTES:,}")
    plans_of(record)
    return record
