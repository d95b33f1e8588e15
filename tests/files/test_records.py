import polars as pl
import pytest

from foldin.errors import InvalidInput
from foldin.files import Refused
from foldin.files.read import delimited
from foldin.store import log
from tests.store.writing import eligible, replayed, write

CATALOGUE = """SKU;Title;Brand;Price;Tags;Brand ID;Organic;Stock;Image;Added;Available;Empty
007;Blue hat;Acme;1.234,50 €;wool, winter;12;TRUE;3;https://shop.example/1.png;31.01.2024;yes;
7;1984;Bolt;5;;12;false;n/a;https://shop.example/2.png;01.02.2024 10:30;no;
"""


def test_columns_get_sensible_roles_and_types(shop):
    report = shop.load("items", CATALOGUE)

    first, second = shop.stored("items")
    assert first == {
        "id": "007",
        "text": "Blue hat",
        "features": {
            "Brand": "Acme",
            "Price": 1234.5,
            "Tags": ["wool", "winter"],
            "Brand ID": "12",
            "Organic": True,
        },
        "attributes": {
            "Title": "Blue hat",
            "Stock": 3,
            "Image": "https://shop.example/1.png",
            "Added": "2024-01-31",
        },
        "available": True,
    }
    assert (second["text"], second["attributes"]["Added"]) == ("1984", "2024-02-01T10:30:00Z")
    assert (report.roles["Price"], report.roles["Empty"]) == ("feature (number)", "ignored: it is empty")


def test_flags_overrule_the_guesses(shop):
    shop.load(
        "items",
        "code,name,about,cost,sizes,grade,notes\nA1,Hat,Warm,3,S;M,1,x\n",
        map={"ID": "code", "price": "cost"},
        text=["code,about"],
        features=["NAME"],
        attributes=["sizes"],
        lists=["sizes"],
        strings=["grade"],
        ignore=["notes"],
    )

    features = {"name": "Hat", "price": 3, "grade": "1"}
    assert shop.stored("items") == [
        {"id": "A1", "text": "A1\nWarm", "features": features, "attributes": {"sizes": ["S", "M"]}}
    ]
    with pytest.raises(InvalidInput, match="--text 'nmae' names no column of 'id', 'name'"):
        shop.load("items", "id,name\n1,Hat\n", text=["nmae"])


def test_a_columns_type_comes_from_the_whole_file(shop, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1)

    shop.load("items", "id,area,size\na,12,38\nb,13,40\nc,007,XL\nd,14,S\n")

    assert shop.stored("items")[0]["features"] == {"area": "12", "size": "38"}


@pytest.mark.parametrize("cell", ["NaN", "#DIV/0!", "about 3", "1e30"])
def test_a_broken_number_is_a_bad_row_and_does_not_turn_its_column_to_text(shop, cell):
    with pytest.raises(Refused, match=r"line 4: .*price"):
        shop.load("items", f"id,price\na,1\nb,2\nc,{cell}\n")
    assert shop.stored("items") == []


def test_the_last_row_of_an_id_wins_and_importing_again_writes_nothing(shop):
    files = "id,colour\na,red\nb,red\na,red\na,blue\n", "id,colour\nb,green\n"

    assert shop.load("items", *files, dry_run=True).stored == 2
    assert shop.load("items", *files).stored == 2
    head = write(shop.engine, log.head)

    assert [item["features"]["colour"] for item in shop.stored("items")] == ["blue", "green"]
    assert shop.load("items", *files, dry_run=True).unchanged == shop.load("items", *files).unchanged == 2
    assert write(shop.engine, log.head) == head


def test_in_order_lines_the_commonest_value_wins_and_the_orders_own_columns_are_left_out(shop):
    lines = [f"{k % 2},{'Hat' if k % 2 else 'Cap'},{2 if k < 100 else 0},buyer {k}" for k in range(120)]
    orders = "\n".join(["id,description,price,buyer", *lines, "0,,0,x", "1,damaged,0,x"])

    shop.load("items", orders)

    assert shop.stored("items") == [
        {"id": "0", "text": "Cap", "features": {"price": 2}},
        {"id": "1", "text": "Hat", "features": {"price": 2}},
    ]
    shop.load("items", orders, repeats="last")
    assert shop.stored("items")[1]["text"] == "damaged"


def test_replace_deletes_only_what_the_files_do_not_list(shop):
    shop.load("items", "id,price\na,1\nb,2\nc,3\nd,4\n")
    fewer = "id,price\na,1\nb,NaN\ne,5\n"

    assert shop.load("items", fewer, replace=True, skip_bad_rows=True, dry_run=True).deleted == 2
    with pytest.raises(Refused, match="--replace would delete"):
        shop.load("items", fewer + "c,3,3\n", replace=True, skip_bad_rows=True)
    assert len(shop.stored("items")) == 4
    assert shop.load("items", fewer, replace=True, skip_bad_rows=True).deleted == 2
    assert eligible(replayed(shop.engine)) == {"a", "b", "e"}


def test_users_keep_what_can_be_learned_from_and_no_contact_details(shop):
    shop.load(
        "users", "customer_id,First name,email,age,interests,bio\n1,Ann,a@shop.example,34,golf|chess,Walks\n"
    )

    assert shop.stored("users") == [
        {"id": "1", "features": {"age": 34, "interests": ["golf", "chess"]}, "text": "Walks"}
    ]


def test_values_in_json_and_parquet_keep_their_types(shop):
    flat = [
        {"id": 1, "size": "38", "price": 2.5, "tags": ["a"], "url": "/p/1", "vector": [0.5], "maker_id": 4}
    ]
    pl.DataFrame(flat).write_parquet(shop.folder / "items.parquet")
    features = {"size": "38", "price": 2.5, "tags": ["a"], "maker_id": "4"}

    for file in flat, shop.folder / "items.parquet":
        shop.load("items", file)
        assert shop.stored("items") == [
            {"id": "1", "features": features, "attributes": {"url": "/p/1"}, "vector": [0.5]}
        ]


def test_records_that_http_would_refuse_are_bad_rows(shop):
    records = [
        {"id": "a", "vector": [1, 2]},
        {"id": "b", "vector": [1]},
        {"id": "c", "features": {"a:b": 1}},
        {"id": "d", "features": {"x": 1}, "attributes": {"x": 1}},
        {"id": "e", "available": "yes"},
        {"id": "f", "features": "red"},
        {"text": "no id"},
    ]

    report = shop.load("items", records, skip_bad_rows=True)

    assert ([row.line for row in report.bad_rows], report.stored) == ([2, 3, 4, 5, 6, 7], 1)


def test_a_row_of_data_is_not_taken_for_the_header(shop):
    with pytest.raises(Refused, match="no column is named id among 'name', 'country'"):
        shop.load("users", "name,country\nAnn,ID\nBo,DE\n")


def test_a_database_dump_keeps_its_nulls_and_its_times_are_no_features(shop):
    shop.load("items", "id,brand,seen\na,NULL,2024-01-31T10:00:00+01:00\nb,None,\\N\nc,Acme,\n")

    assert shop.stored("items") == [
        {"id": "a", "attributes": {"seen": "2024-01-31T09:00:00Z"}},
        {"id": "b", "features": {"brand": "None"}},
        {"id": "c", "features": {"brand": "Acme"}},
    ]


@pytest.mark.parametrize(
    "cell",
    ["x" * 4_097, "a\0b", "|".join("x" * 4_097), "['a\\x00']", '"[""a"", [1]]"', "[1e30]"],
    ids=range(6),
)
def test_a_cell_that_http_would_refuse_is_a_bad_row_among_plain_ones(shop, cell):
    report = shop.load("items", f"id,tags\na,oak\nb,{cell}\nc,ash\n", features=["tags"], skip_bad_rows=True)

    assert ([row.line for row in report.bad_rows], report.new) == ([3], 2)
