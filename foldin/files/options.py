"""What the caller says about the files to import. Each field is the flag of the same name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["items", "users", "interactions"]
COLUMN_FLAGS = ("features", "text", "attributes", "lists", "strings", "ignore")


@dataclass(frozen=True)
class Options:
    map: Mapping[str, str] = field(default_factory=dict)  # a field's name, then its column's
    ignore: Sequence[str] = ()

    encoding: str = "utf-8"
    separator: str | None = None
    sheet: str | None = None
    columns: Sequence[str] = ()  # for a file with no header
    decimal: str | None = None
    date_format: str | None = None
    trim_ids: bool = False
    keep_ids: bool = False

    type: str | None = None  # for interactions that have none
    rating_threshold: float | None = None
    skip_item: Sequence[str] = ()

    features: Sequence[str] = ()
    text: Sequence[str] = ()
    attributes: Sequence[str] = ()
    lists: Sequence[str] = ()
    strings: Sequence[str] = ()
    repeats: Literal["last", "commonest"] | None = None
    overwrite: bool = False
    replace: bool = False

    skip_bad_rows: bool = False
    force: bool = False
    dry_run: bool = False

    @property
    def flagged_columns(self) -> list[str]:
        """Every name in COLUMN_FLAGS. A value with commas is given both whole and in its parts."""
        values = [value for flag in COLUMN_FLAGS for value in getattr(self, flag)]
        return [name.strip() for value in values for name in dict.fromkeys([value, *value.split(",")])]
