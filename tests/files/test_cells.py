"""Numbers and dates as people write them."""

import random
from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest

from foldin.files.infer.ambiguity import AmbiguousCell
from foldin.files.infer.dates import Dates
from foldin.files.infer.numbers import Numbers
from foldin.schemas.records import epoch_seconds


def dates(*cells, format=None):
    column = pl.Series(cells, dtype=pl.String)
    return Dates(format, lambda: [column]).microseconds(column).to_list()


def numbers(*cells):
    column = pl.Series(cells, dtype=pl.String)
    return Numbers(None, ",", lambda: [column]).parse(column).cast(pl.Float64).to_list()


def microseconds(*parts):
    return int(datetime(*parts, tzinfo=UTC).timestamp()) * 10**6


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15 14:30:00",
        "2024-03-15T14:30:00.000Z",
        "2024-03-15T16:00:00+01:30",
        "2024-03-15 09:30:00-05",
        "2024-03-15 14:30:00 UTC",
        "2024-03-15 15:30:00 +0100",
        "2024/3/15 14:30",
        "15.03.2024 14:30",
        "15/03/24 14:30",
        "3/15/2024 2:30 PM",
        "15-03-2024 14:30",
        "15-Mar-2024 14:30",
        "Fri, 15 Mar 2024 14:30:00 GMT",
        "March 15th, 2024 at 2:30pm",
        "20240315143000",
        "1710513000",
        "1710513000.0",
        "1710513000000",
    ],
)
def test_each_spelling_gives_the_same_moment(cell):
    assert dates(cell, None) == [microseconds(2024, 3, 15, 14, 30), None]


def test_midnight_noon_and_bare_dates():
    midnight, noon = microseconds(2024, 3, 15), microseconds(2024, 3, 15, 12)

    assert dates("3/15/2024 12:00 AM", "2024-03-15", "20240315", "3/15/2024 12:00 PM") == [midnight] * 3 + [
        noon
    ]


def test_a_date_with_points_has_the_day_first_unless_the_flag_says_otherwise():
    assert dates("03.04.2024") == [microseconds(2024, 4, 3)]
    assert dates("03.04.2024", "12.25.24", "3/4/2024", "2024.03.04", format="mdy") == [
        microseconds(2024, *day) for day in [(3, 4), (12, 25), (3, 4), (3, 4)]
    ]


def test_what_is_no_date_is_left_unread():
    cells = [
        "2024-02-30",
        "2024-03-15 25:00",
        "31/31/2024",
        "20241345",
        "2024",
        "NaN",
        "1e30",
        "15 Marsh 2024",
    ]

    assert dates(*cells, "2024-03-15 14:30 EST") == [None] * 9


def test_a_spreadsheets_day_number_needs_its_flag():
    with pytest.raises(AmbiguousCell, match="--date-format excel"):
        dates("45366.5")
    assert dates("45366.5", format="excel") == [microseconds(2024, 3, 15, 12)]
    assert dates("45366", format="epoch") == [45_366 * 10**6]
    assert dates("240315", format="%y%m%d") == [microseconds(2024, 3, 15)]


def test_a_file_and_http_agree_on_every_spelling_that_both_take():
    rng, cells = random.Random(0), []
    for _ in range(300):
        moment = datetime(1975, 1, 1) + timedelta(seconds=round(rng.uniform(0, 1.9e9), rng.choice([0, 3, 6])))
        zoned = moment.replace(tzinfo=timezone(timedelta(minutes=rng.randint(-720, 720))))
        seconds = zoned.timestamp()
        cells += [moment.isoformat(), str(moment), f"{moment.isoformat()}Z", zoned.isoformat(), str(zoned)]
        cells += [str(moment.date()), str(seconds), str(int(seconds)), str(int(seconds * 1000))]

    assert dates(*cells, format="epoch") == [round(epoch_seconds(cell) * 1e6) for cell in cells]
    iso = [cell for cell in cells if "-" in cell]
    assert dates(*iso) == dates(*iso, format="epoch")


def test_numbers_are_read_with_their_columns_decimal_mark():
    assert numbers("1,234", "0.5", "1,23,456", "1e3", "+2", ".5") == [1234, 0.5, 123456, 1000, 2, 0.5]
    assert numbers("1,234", "0,5", "1.234,5", "1\xa0234,5 €", "1.234") == [1.234, 0.5, 1234.5, 1234.5, 1234]
    assert numbers("\u22123", "3-", "(3)", "-$3", "\uff13", "1'234.5") == [-3, -3, -3, -3, 3, 1234.5]


def test_what_is_no_number_is_left_unread():
    assert (
        numbers("0.5", "0.7", "1,5", "about 5", "1-2", "1 2", "inf", "5$5", "1.2.3")
        == [0.5, 0.7] + [None] * 7
    )
