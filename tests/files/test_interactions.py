from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from foldin.files import Refused
from foldin.files.load import spool
from foldin.files.load.interactions import importing
from foldin.store import log
from tests.store.writing import history, record, replayed, write

HEADER = "user_id,item_id,timestamp\n"


def counts(report):
    return report.stored, report.unchanged, report.bad


def pairs(shop):
    return Counter((row["user_id"], row["item_id"]) for row in shop.stored("interactions"))


@pytest.fixture
def busy_file(shop, monkeypatch):
    """Many repeats and one huge user, in parts and transactions so small that both are cut through."""
    monkeypatch.setattr(importing, "ROWS_PER_TRANSACTION", 97)
    monkeypatch.setattr(spool, "PART_BYTES", 20_000)
    rng = np.random.default_rng(0)
    rows = [
        (
            f"u{rng.integers(20) * rng.integers(2)}",
            f"i{rng.integers(3)}",
            rng.choice(["", "2020-01-01", "2999-01-01"]),
        )
        for _ in range(800)
    ]
    return shop.file(HEADER + "\n".join(map(",".join, rows))), Counter(row[:2] for row in rows)


def test_imported_rows_reach_the_table_and_the_log_in_the_files_order(shop):
    report = shop.load(
        "interactions", "User_ID ,item_id ,note\nann ,hat ,x\nbo,hat,y\nann,cap,z \n", type="like"
    )

    assert counts(report) == (3, 0, 0)
    assert report.roles == {"User_ID": "user_id", "item_id": "item_id", "note": "ignored"}
    assert {row["type"] for row in shop.stored("interactions")} == {"like"}
    assert history(replayed(shop.engine), "ann") == ["hat", "cap"]


def test_a_file_with_a_bad_row_imports_nothing_until_it_may_be_skipped(shop):
    good, bad = HEADER + "bo,hat,\n", HEADER + "ann,hat,2020-01-01\n,hat,\nann,cap,soon\n"

    with pytest.raises(Refused, match=r"(?s)2 of 4 rows.*line 3: user_id is blank.*line 4.*--skip-bad-rows"):
        shop.load("interactions", good, bad)
    assert shop.stored("interactions") == []
    assert counts(shop.load("interactions", good, bad, skip_bad_rows=True)) == (2, 0, 2)


@pytest.mark.parametrize("kind", ["interactions", "items"])
@pytest.mark.parametrize("rows", ["", ",,,\n", ",x,,\n"])
def test_an_import_is_never_done_with_nothing_to_store(shop, kind, rows):
    with pytest.raises(Refused, match="nothing was imported"):
        shop.load(kind, "id,user_id,item_id,timestamp\n" + rows, skip_bad_rows=True)


def test_repeats_in_a_file_count_but_a_longer_or_resaved_export_adds_only_what_is_new(shop):
    first = HEADER + "ann,hat,2020-01-31\n" * 2 + "bo,cap,\n"
    longer = "Item ID;User ID;Date\r\ncap;bo;\r\nhat;ann;01.02.2020\r\n" + "hat;ann;31.01.2020\r\n" * 3

    assert counts(shop.load("interactions", first, dry_run=True)) == (3, 0, 0)
    assert counts(shop.load("interactions", first, first)) == (3, 3, 0)
    head = write(shop.engine, log.head)
    assert counts(shop.load("interactions", first)) == (0, 3, 0)
    assert write(shop.engine, log.head) == head
    assert counts(shop.load("interactions", longer)) == (2, 3, 0)
    assert pairs(shop) == {("ann", "hat"): 4, ("bo", "cap"): 1}


def test_an_interrupted_import_is_finished_by_running_it_again(shop, busy_file):
    path, expected = busy_file

    def interrupt(stage, done, total):
        if stage.startswith("storing"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        shop.load("interactions", path, progress=interrupt)
    assert 0 < pairs(shop).total() < expected.total()
    shop.load("interactions", path)
    assert pairs(shop) == expected
    assert write(shop.engine, log.head)[1].stored == expected.total()


def test_two_imports_of_one_file_at_once_store_it_once(shop, busy_file):
    path, expected = busy_file

    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda _: shop.load("interactions", path), range(2)))

    assert sum(report.stored for report in reports) == expected.total()
    assert pairs(shop) == expected


def test_an_id_counts_once_across_files_and_http_and_other_content_is_a_bad_row(shop):
    record(shop.engine, [{"user_id": "ann", "item_id": "hat", "id": "live"}])
    rows = "user_id,item_id,id\nann,hat,live\nann,hat,\nbo,cap,a\nbo,cap,a\nbo,cap,b\n"

    with pytest.raises(
        Refused, match=r'(?s)line 7: id "a".*another user_id.*line 8: id "live".*another item_id'
    ):
        shop.load("interactions", rows + "cy,cap,a\nann,cap,live\n")
    assert counts(shop.load("interactions", rows)) == (3, 2, 0)
    assert counts(shop.load("interactions", rows)) == (0, 5, 0)
    assert record(shop.engine, [{"user_id": "bo", "item_id": "cap", "id": "b"}]).tolist() == [False]


def test_parquet_columns_of_any_usual_type_are_read(shop):
    moments = pl.Series([datetime(2020, 1, 1, 1)] * 3).dt.replace_time_zone("Europe/Paris")
    table = pl.DataFrame(
        {"user_id": [7.0, None, 7.5], "item_id": [1, 2, 3], "rating": [5, 4, 3], "time": moments}
    )
    table.with_columns(type=pl.lit("rate", pl.Categorical)).write_parquet(shop.folder / "a [1].parquet")

    report = shop.load("interactions", shop.folder / "a [1].parquet", skip_bad_rows=True)

    assert [row.line for row in report.bad_rows] == [2, 3]
    assert shop.stored("interactions") == [
        {"user_id": "7", "item_id": "1", "type": "rate", "rating": 5, "timestamp": "2020-01-01T00:00:00Z"}
    ]


def test_ids_that_the_catalogue_spells_otherwise_are_pointed_out(shop):
    shop.load("items", "id\n007\n")

    assert not shop.load("interactions", HEADER + "ann,007,2020-01-01").notes
    assert "'7', have no record" in shop.load("interactions", HEADER + "ann,7,2020-01-01").notes[0]
