"""Which column holds which field."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from foldin.errors import InvalidInput
from foldin.files.options import Kind, Options
from foldin.files.report import quoted

# Each field has patterns for the `name_key` of its column. The first pattern that any column fits decides.
FieldNames = Mapping[str, Sequence[str]]

NUMBER = "(?:id|no|nr|number|code|key)"
USER_NAMES = (
    "userid|user|customerid|customer|visitorid|memberid",
    f"(?:user|customer|buyer|shopper|client|household|member|reviewer|visitor){NUMBER}?",
    "(?:userpseudo|anonymous)id",
)
ITEM_NAMES = "itemid|productid|sku|articleid|movieid|bookid|trackid|videoid"
OTHER_ITEM_NAMES = f"(?:sku|stock|product|item|lineitem|article|variant)(?:{NUMBER}|sku)|asin|isbn"
OCCASION = "(?:event|order|invoice|purchase|transaction|interaction|review|rating)"
QUANTITY = "(?:order|item|line|lineitem|product)?(?:quantity|qty|units)(?:ordered|sold|purchased)?"
FIELDS: dict[Kind, FieldNames] = {
    "interactions": {
        "user_id": ("userid", *USER_NAMES),
        "item_id": ("itemid", f"{ITEM_NAMES}|item|product", OTHER_ITEM_NAMES, "code"),
        "type": (
            "type",
            "eventtype|interactiontype|event|action",
            "(?:event|action|activity|interaction|behaviou?r)(?:name|type)?",
        ),
        "weight": ("weight",),
        "rating": ("rating", "stars?|(?:user|review|star|book|movie)(?:rating|stars|score)"),
        "timestamp": (
            "timestamp",
            f"{OCCASION}timestamp",
            "date|time|datetime|ts|createdat|eventtime|eventdate",
            f"{OCCASION}(?:date|time|datetime)|(?:ordered|purchased|occurred|placed)(?:at|on)?",
        ),
        "id": ("id", "eventid|interactionid"),
        "quantity": ("quantity", QUANTITY),
        "price": ("unitprice", "price", "(?:item|lineitem|product)price|price(?:each|perunit)"),
        "order_id": (
            "orderid",
            f"order(?:{NUMBER}|name)",
            f"invoice{NUMBER}?",
            f"(?:transaction|basket|receipt){NUMBER}",
        ),
        "ranking_id": ("rankingid",),
    },
    "items": {
        "id": ("id", ITEM_NAMES, OTHER_ITEM_NAMES, "code"),
        "group": ("itemgroupid", "group", "(?:variant)?groupid", "parent(?:sku|asin)"),
        **{field: (field,) for field in ("features", "text", "vector", "attributes", "available", "deleted")},
    },
    "users": {
        "id": ("id", *USER_NAMES),
        "features": ("features",),
        "text": ("text",),
        "merged_into": ("mergedinto",),
    },
}
REQUIRED: dict[Kind, tuple[str, ...]] = {
    "interactions": ("user_id", "item_id"),
    "items": ("id",),
    "users": ("id",),
}


@lru_cache(4_096)
def name_key(name: str) -> str:
    """Return a key that is the same for `User ID`, `userId` and `user_id`."""
    spelt = re.sub(r"(?<=\w) ?#$", "no", unicodedata.normalize("NFKC", name).casefold())  # as in `Order #`
    return re.sub(r"[\W_]", "", spelt) or name


def field_name(name: str) -> str:
    """Return the nearest name that a feature or an attribute may have."""
    return name.replace(":", "_").lstrip("$") or "_"


def matching(names: Sequence[str], wanted: str) -> list[str]:
    return [wanted] if wanted in names else [name for name in names if name_key(name) == name_key(wanted)]


def fitting(names: Sequence[str], *patterns: str) -> list[str]:
    """Return the names whose keys fit the first of `patterns` that any key fits."""
    for pattern in patterns:
        if found := [name for name in names if re.fullmatch(pattern, name_key(name))]:
            return found
    return []


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:40])) or "none"


def named(names: Sequence[str], wanted: Sequence[str], flag: str) -> list[str]:
    """The columns that a flag names. One value may name several, with commas between."""
    found = []
    for value in wanted:
        for part in [value] if matching(names, value) else value.split(","):
            if len(matches := matching(names, part.strip())) != 1:
                how_many = "several columns" if matches else "no column"
                raise InvalidInput(f"{flag} {quoted(part)} names {how_many} of {_listed(names)}")
            found += matches
    return found


class FieldColumns:
    """The columns among `names` that could hold each field. `map` may also rename a column."""

    def __init__(
        self, kind: Kind, names: Sequence[str], options: Options, usual: FieldNames | None = None
    ) -> None:
        self._kind, self._names, self._options = kind, names, options
        self.candidates = {field: matching(names, column) for field, column in options.map.items()}
        flagged = set(map(name_key, options.flagged_columns))
        for field, patterns in (usual or FIELDS[kind]).items():
            if field not in self.candidates:
                free = [name for name in names if [name] not in self.candidates.values()]
                free = [name for name in free if field in REQUIRED[kind] or name_key(name) not in flagged]
                found = fitting(free, *patterns)
                self.candidates[field] = [field] if field in found else found
        self.chosen = {field: found[0] for field, found in self.candidates.items() if len(found) == 1}

    @property
    def missing(self) -> list[str]:
        """The required fields that have no column."""
        missing = [field for field in REQUIRED[self._kind] if field not in self.chosen]
        # A file may hold only guests' orders, but not while one of its other columns could name the buyer.
        others = [name for name in self._names if name not in self.chosen.values()]
        if "order_id" in self.chosen and ("order_id" in self._options.map or not others):
            return [field for field in missing if field != "user_id"]
        return missing

    def check(self) -> None:
        """Raise unless the required fields, and every column that a flag names, are there."""
        for field, column in self._options.map.items():
            named(self._names, [column], f"--map {field}:")
        named(self._names, self._options.ignore, "--ignore")
        for field, found in self.candidates.items():
            if len(found) > 1:
                raise InvalidInput(
                    f"{_listed(found)} could each be {field}; choose with --map {field}=COLUMN"
                )
        if self.missing == ["user_id"] and (order := self.chosen.get("order_id")):
            raise InvalidInput(
                f"no column is named user_id among {_listed(self._names)}. Say which it is with "
                f"--map user_id=COLUMN, or if all buyers are guests, pass --map order_id={order}"
            )
        if missing := self.missing:
            raise InvalidInput(
                f"no column is named {' or '.join(missing)} among {_listed(self._names)}. "
                + "Say which it is with "
                + " ".join(f"--map {field}=COLUMN" for field in missing)
                + ", or name the columns of a file with no header: "
                + f"--columns {','.join(REQUIRED[self._kind])},..."
            )
