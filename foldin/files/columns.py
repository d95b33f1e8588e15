"""Which column holds which field."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from foldin.errors import InvalidInput
from foldin.files.options import Kind, Options
from foldin.files.report import quoted

USER_NAMES = ("user_id", "user", "customer_id", "customer", "visitor_id", "member_id")
ITEM_NAMES = ("item_id", "product_id", "sku", "article_id", "movie_id", "book_id", "track_id", "video_id")
# The other names of each field. One of them is used only if the file has no second one.
FIELDS: dict[Kind, dict[str, tuple[str, ...]]] = {
    "interactions": {
        "user_id": USER_NAMES,
        "item_id": (*ITEM_NAMES, "item", "product"),
        "type": ("event_type", "interaction_type", "event", "action"),
        "weight": (),
        "rating": (),
        "timestamp": ("date", "time", "datetime", "ts", "created_at", "event_time", "event_date"),
        "id": ("event_id", "interaction_id"),
    },
    "items": {"id": ITEM_NAMES, "features": (), "text": (), "vector": (), "attributes": (), "available": ()},
    "users": {"id": USER_NAMES, "features": (), "text": ()},
}
REQUIRED: dict[Kind, tuple[str, ...]] = {
    "interactions": ("user_id", "item_id"),
    "items": ("id",),
    "users": ("id",),
}


@lru_cache(4_096)
def name_key(name: str) -> str:
    """Return a key that is the same for `User ID`, `userId` and `user_id`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name


def matching(names: Sequence[str], wanted: str) -> list[str]:
    return [wanted] if wanted in names else [name for name in names if name_key(name) == name_key(wanted)]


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


def _candidates(kind: Kind, names: Sequence[str], options: Options) -> dict[str, list[str]]:
    found = {field: matching(names, column) for field, column in options.map.items()}
    flagged = [*options.ignore, *options.features, *options.text, *options.attributes, *options.lists]
    taken = {name_key(part) for value in flagged for part in (value, *value.split(","))}
    for field, other_names in FIELDS[kind].items():
        if field not in found:
            free = [name for name in names if [name] not in found.values()]
            free = [name for name in free if field in REQUIRED[kind] or name_key(name) not in taken]
            found[field] = matching(free, field) or [
                name for other in other_names for name in matching(free, other)
            ]
    return found


def find_fields(kind: Kind, names: Sequence[str], options: Options) -> dict[str, str]:
    """The column of each field that has one. For items and users, `map` may also rename a column."""
    return {field: found[0] for field, found in _candidates(kind, names, options).items() if len(found) == 1}


def check_fields(kind: Kind, names: Sequence[str], options: Options) -> None:
    """Raise unless the required fields, and every column that a flag names, are there."""
    for field, column in options.map.items():
        named(names, [column], f"--map {field}:")
    named(names, options.ignore, "--ignore")
    candidates = _candidates(kind, names, options)
    for field, found in candidates.items():
        if len(found) > 1:
            raise InvalidInput(f"{_listed(found)} could each be {field}; choose with --map {field}=COLUMN")
    if missing := [field for field in REQUIRED[kind] if not candidates[field]]:
        raise InvalidInput(
            f"no column is named {' or '.join(missing)} among {_listed(names)}. Say which it is with "
            + " ".join(f"--map {field}=COLUMN" for field in missing)
            + f", or name the columns of a file with no header: --columns {','.join(REQUIRED[kind])},..."
        )
