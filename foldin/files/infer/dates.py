"""Dates and times as people write them. What is not known here is left to `records.epoch_seconds`."""

import re

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.infer.ambiguity import AmbiguousCell, Rereader, resolve_ambiguity
from foldin.files.infer.numbers import ROUNDED
from foldin.schemas import records

NAMED_FORMATS = ("dmy", "mdy", "excel", "epoch")
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH = rf"(?:{'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
CLOCK = (
    r"(?:(?:,? +(?:at )?|t)(?P<hour>[0-9]{1,2})[:.](?P<minute>[0-9]{2})"
    r"(?:[:.](?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)? ?(?P<half>am|pm)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[-+][0-9]{2}(?::?[0-9]{2})?)?)?$"
)
YEAR, DAY = "(?P<year>[0-9]{4}|[0-9]{2})", "(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
CLEAR_DATES = (
    rf"(?P<year>[0-9]{{4}})[-/.](?P<month>[0-9]{{1,2}}|{MONTH})[-/.]{DAY}",
    rf"{DAY}\. ?(?P<month>[0-9]{{1,2}})\. ?{YEAR}",
    rf"{WEEKDAY}{DAY}\.?[-/ ](?P<month>{MONTH}),?[-/ ]{YEAR}",
    rf"{WEEKDAY}(?P<month>{MONTH}) {DAY},? {YEAR}",
)
# With dashes a short year could come first, so only slashes may have one.
EITHER_ORDER = r"^([0-9]{1,2})(?:/([0-9]{1,2})/([0-9]{4}|[0-9]{2})|-([0-9]{1,2})-([0-9]{4}))\b"
IS_DATE = (
    rf"(?i){EITHER_ORDER}|^[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}(?:$|[ T])"
    r"|^(?:[0-9]{1,2}\.){2}[0-9]{4}\b"
    rf"|^{WEEKDAY}(?:[0-9]{{1,2}}[-/ ]{MONTH}|{MONTH} [0-9]{{1,2}},?)[-/ ][0-9]{{2,4}}\b"
)
# Nearly every file has one of these, and Polars reads them several times faster than it matches a pattern.
ISO = "^[0-9]{4}-[0-9]{2}-[0-9]{2}%s[0-9]{2}:[0-9]{2}:[0-5][0-9]%s$"
FRACTION = r"(?:\.[0-9]{1,6})?"
USUAL_FORMATS = {
    **{
        ISO % (gap, digits + zone): f"%Y-%m-%d{gap}%H:%M:%S{fraction}{zone}"
        for digits, fraction in [("", ""), (FRACTION, "%.f")]
        for gap, zone in [(" ", ""), ("T", ""), ("T", "Z")]
    },
    ISO % ("[T ]", FRACTION + "[-+][0-9]{2}:[0-9]{2}"): "%+",
    r"^(?:19|20)[0-9]{6}$": "%Y%m%d",
    r"^(?:19|20)[0-9]{10}$": "%Y%m%d%H%M",
    r"^(?:19|20)[0-9]{12}$": "%Y%m%d%H%M%S",
}
SPREADSHEET_DAYS = (20_000, 80_000)  # These day numbers cover 1954 to 2119.
SPREADSHEET_EPOCH = 25_569
FINER_UNITS = [
    (records.FIRST_MILLISECONDS, 1e3),
    (records.FIRST_MICROSECONDS, 1),
    (records.FIRST_NANOSECONDS, 1e-3),
]


def _parsed(cells: pl.Series, format: str) -> pl.Series:
    return cells.str.to_datetime(format, time_unit="us", strict=False, cache=False).dt.epoch("us")


def _only(values: pl.Series, kept: pl.Series) -> pl.Series:
    return pl.select(pl.when(kept).then(values)).to_series()


def in_range(microseconds: pl.Series) -> pl.Series:
    return _only(microseconds, microseconds.is_between(records.FIRST_SECOND * 1e6, records.LAST_SECOND * 1e6))


def from_epoch(numbers: pl.Series) -> pl.Series:
    """Convert epoch times in any unit from seconds to nanoseconds into microseconds."""
    number = pl.lit(numbers.cast(pl.Float64))
    unit = pl.lit(1e6)
    for first, microseconds in FINER_UNITS:
        unit = pl.when(number.abs() >= first).then(microseconds).otherwise(unit)
    return in_range(pl.select((number * unit + 0.5).floor().cast(pl.Int64, strict=False)).to_series())


def is_clearly_epoch(numbers: pl.Series) -> bool:
    numbers = numbers.cast(pl.Float64)
    return (numbers.is_between(1e8, 1e10) | numbers.is_between(1e12, 1e13)).all()


def _parse_written_date(cells: pl.Series, date: str) -> pl.Series:
    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False)

    year, hour, half, zone = part("year"), part("hour").fill_null(0), pl.col("half"), pl.col("zone")
    century = pl.when(pl.col("year").str.len_bytes() == 4).then(0).when(year < 69).then(2000).otherwise(1900)
    month = pl.col("month").str.head(3).replace(MONTHS, [str(at + 1) for at in range(12)])
    day = pl.format("{}-{}-{}", year + century, month, "day").str.to_date("%Y-%m-%d", strict=False)
    hour = pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "pm"))
    minute, second = part("minute").fill_null(0), part("second").fill_null(0)
    digits = zone.str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64)
    offset = (digits.sign() * (digits.abs() // 100 * 60 + digits.abs() % 100)).fill_null(0)
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    moment = day.dt.epoch("us") + ((hour * 60 + minute - offset) * 60 + second) * 10**6 + fraction
    valid = (hour < 24) & (minute < 60) & (second < 60) & (offset.abs() < 24 * 60)
    parts = cells.str.extract_groups(f"^{date}{CLOCK}").struct.unnest()
    return parts.select(pl.when(valid).then(moment)).to_series()


def _first_two(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    parts = cells.str.extract_groups(EITHER_ORDER).struct.unnest().cast(pl.Int64)
    return parts["1"], parts["2"].fill_null(parts["4"])


def _evidence(cells: pl.Series) -> dict[str, pl.Series]:
    first, second = _first_two(cells.unique())
    return {
        "dmy": first.is_between(13, 31) & (second <= 12),
        "mdy": second.is_between(13, 31) & (first <= 12),
    }


class Dates:
    """Reads one column. `format` is one of NAMED_FORMATS or a strftime pattern, if it is known."""

    def __init__(self, format: str | None, reread: Rereader) -> None:
        self._format, self._reread = format, reread
        self._order = format if format in ("dmy", "mdy") else None
        self._searched = False

    def microseconds(self, cells: pl.Series) -> pl.Series:
        """Return microseconds since 1970, with null for a cell that is not a date."""
        if self._format and self._format not in NAMED_FORMATS:
            try:
                return in_range(_parsed(cells, self._format))
            except pl.exceptions.PolarsError as error:
                raise InvalidInput(f"--date-format {self._format}: {error}") from None
        found = cells.clear(len(cells)).cast(pl.Int64)
        for read in self._usual, self._numeric, self._unusual:
            rest = _only(cells, found.is_null())
            if rest.count():
                found = found.fill_null(read(rest))
        return in_range(found)

    def _usual(self, cells: pl.Series) -> pl.Series:
        found, first = cells.clear(len(cells)).cast(pl.Int64), cells.drop_nulls()[0]
        likeliest_first = sorted(USUAL_FORMATS.items(), key=lambda usual: not re.match(usual[0], first))
        for pattern, format in () if self._format == "epoch" else likeliest_first:
            if (fits := cells.str.contains(pattern)).any():
                found = found.fill_null(_parsed(_only(cells, fits), format))
                if found.count() == cells.count():
                    break
        return found

    def _numeric(self, cells: pl.Series) -> pl.Series:
        numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if self._format == "excel":
            seconds = ((numbers - SPREADSHEET_EPOCH) * 86_400).round()
            return (seconds * 1e6).cast(pl.Int64, strict=False)
        if self._format != "epoch":
            if (ambiguous := numbers.is_between(*SPREADSHEET_DAYS)).any():
                advice = (
                    "could be a spreadsheet's day number; pass --date-format excel or --date-format epoch"
                )
                raise AmbiguousCell(cells, ambiguous, advice)
            # Four or eight digits are more likely a year or an invalid date than a time in 1970.
            numbers = _only(numbers, ~cells.str.contains("^(?:(?:19|20)[0-9]{2}|[0-9]{8})$"))
        # A spreadsheet shortens an epoch to 1.76764E+15, which is hours off. Ten digits are enough.
        return from_epoch(_only(numbers, ~cells.str.contains(ROUNDED) | (cells.str.len_bytes() > 14)))

    def _unusual(self, cells: pl.Series) -> pl.Series:
        if not self._order and cells.str.contains(EITHER_ORDER).any():
            self._find_order(cells)
        distinct = cells.drop_nulls().unique()
        text = distinct.str.normalize("NFKC").str.to_lowercase()
        if self._format == "mdy":  # In a date with points the day comes first, unless the flag says not.
            text = text.str.replace(r"^([0-9]{1,2})\. ?([0-9]{1,2})\.", "$2.$1.")
        text = text.str.replace(EITHER_ORDER, "$2$4.$1.$3$5" if self._order == "mdy" else "$1.$2$4.$3$5")
        found = text.clear(len(text)).cast(pl.Int64)
        for date in CLEAR_DATES:
            if text.str.contains(f"^{date}").any():
                found = found.fill_null(_parse_written_date(text, date))
        return cells.replace_strict(distinct, found, default=None, return_dtype=pl.Int64)

    def _find_order(self, cells: pl.Series) -> None:
        if not self._searched:
            self._order, self._searched = resolve_ambiguity(self._reread, _evidence), True
        first, second = _first_two(cells)
        if not self._order and (ambiguous := (first != second) & ((first <= 12) | (second <= 12))).any():
            advice = "could have the day or the month first; pass --date-format dmy or --date-format mdy"
            raise AmbiguousCell(cells, ambiguous, advice)
