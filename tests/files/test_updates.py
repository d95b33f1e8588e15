"""A file of items or users sets what it has columns for, and loses nothing else."""

import pytest

from foldin.errors import InvalidInput
from foldin.files import Refused
from foldin.files.load import spool
from foldin.files.load.records import patch_spool
from foldin.store import log
from foldin.store.facts import items
from tests.store.writing import sql, write

CATALOGUE = """sku,Title,Description,Brand,Price,Stock,Size
lamp,Desk lamp,Brass with a green shade,Lumo,40,7,10
rug,Wool rug,Woven by hand,Nord,90,2,XL
"""
LAMP = {
    "id": "lamp",
    "text": "Desk lamp\nBrass with a green shade",
    "features": {"Brand": "Lumo", "Price": 40, "Size": "10"},
    "attributes": {"Title": "Desk lamp", "Stock": 7},
}


def counts(report):
    return report.new, report.changed, report.restored, report.unchanged, report.deleted


def changed(record, **parts):
    return record | {
        part: record[part] | value if isinstance(value, dict) else value for part, value in parts.items()
    }


@pytest.fixture
def stocked(shop):
    shop.load("items", CATALOGUE)
    return shop


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        ("Code,Stock\nlamp,0\n", changed(LAMP, attributes={"Stock": 0})),
        ("id,STOCK\nlamp,0\n", changed(LAMP, attributes={"Stock": 0})),
        ([{"id": "lamp", "Stock": 0}], changed(LAMP, attributes={"Stock": 0})),
        ([{"id": "lamp", "attributes": {"Stock": 0}}], changed(LAMP, attributes={"Stock": 0})),
        ("id,Size\nlamp,12\n", changed(LAMP, features={"Size": "12"})),
        ("id,Title,Price\nlamp,Desk lamp,35\n", changed(LAMP, features={"Price": 35})),
        (
            "id,Title\nlamp,Reading lamp\n",
            changed(
                LAMP, text="Reading lamp\nBrass with a green shade", attributes={"Title": "Reading lamp"}
            ),
        ),
        ("id,Description\nlamp,Now in steel\n", changed(LAMP, text="Desk lamp\nNow in steel")),
        ("id,Brand,Stock\nlamp,,7\n", LAMP | {"features": {"Price": 40, "Size": "10"}}),
        ("id,Brand\nlamp,\nrug,Nord\n", LAMP | {"features": {"Price": 40, "Size": "10"}}),
        ([{"id": "lamp", "Brand": None}], LAMP | {"features": {"Price": 40, "Size": "10"}}),
        ([{"id": "lamp", "Price": 1}, {"id": "rug", "Brand": "Nord"}], changed(LAMP, features={"Price": 1})),
    ],
)
def test_a_file_changes_only_the_fields_that_it_has_columns_for(stocked, update, expected):
    assert stocked.load("items", update).changed == 1
    assert stocked.stored("items")[0] == expected
    assert stocked.load("items", update).stored == 0


def test_a_nightly_import_keeps_what_was_edited_by_hand_and_writes_nothing(stocked):
    write(stocked.engine, items.patch_item, "lamp", {"available": False, "attributes": {"image": "/1.jpg"}})
    head = write(stocked.engine, log.head)

    report = stocked.load("items", CATALOGUE)

    assert (counts(report), report.number) == ((0, 0, 0, 2, 0), None)
    assert stocked.stored("items")[0] == changed(LAMP, available=False, attributes={"image": "/1.jpg"})
    assert write(stocked.engine, log.head) == head
    assert sql(stocked.engine, "SELECT count(*) FROM foldin.imports") == [(1,)]


def test_overwrite_replaces_whole_records(stocked):
    stocked.load("items", "id,Stock\nlamp,0\n", overwrite=True)

    assert stocked.stored("items")[0] == {"id": "lamp", "attributes": {"Stock": 0}}


def test_a_flag_moves_a_stored_field_to_another_role_for_good(stocked):
    stocked.load("items", "id,Brand\nlamp,Lumo\n", attributes=["Brand"])
    stocked.load("items", "id,Brand\nlamp,Lux\n")

    lamp = stocked.stored("items")[0]
    assert (lamp["attributes"]["Brand"], list(lamp["features"])) == ("Lux", ["Price", "Size"])


def test_a_corrected_file_turns_a_column_of_strings_into_numbers(stocked):
    stocked.load("items", CATALOGUE.replace("XL", "20"))

    assert stocked.stored("items")[0]["features"]["Size"] == 10


def test_users_are_updated_in_the_same_way(shop):
    shop.load("users", "id,age,city\nann,34,Oslo\n")
    shop.load("users", "id,city\nann,Bergen\n")

    assert shop.stored("users") == [{"id": "ann", "features": {"age": 34, "city": "Bergen"}}]


def test_blank_cells_in_further_rows_and_files_of_one_id_add_up(shop):
    rows = "id,title,brand,image\ncap,Red cap,Nord,\ncap,,,https://shop.example/2.jpg\n"

    assert shop.load("items", rows, "id,stock\ncap,3\n").new == 1

    attributes = {"title": "Red cap", "image": "https://shop.example/2.jpg", "stock": 3}
    assert shop.stored("items") == [
        {"id": "cap", "text": "Red cap", "features": {"brand": "Nord"}, "attributes": attributes}
    ]


def test_the_report_tells_new_changed_restored_and_deleted_apart(shop):
    shop.load("items", "id,price\na,1\nb,2\nc,3\nd,4\n")
    write(shop.engine, items.delete_items, ["c"])
    later = "id,price\na,1\nb,5\nc,3\ne,6\n"

    dry, real = (shop.load("items", later, replace=True, dry_run=dry_run) for dry_run in (True, False))

    assert counts(dry) == counts(real) == (1, 1, 1, 1, 1)
    assert (dry.number, real.number) == (None, 2)


def test_replace_needs_force_to_delete_over_a_quarter_of_twenty_items(shop):
    def first(count, price):
        return "id,price\n" + "".join(f"i{k},{price}\n" for k in range(count))

    shop.load("items", first(20, 1))
    before = shop.stored("items")

    with pytest.raises(Refused, match=r"would delete 6 of 20 items.*--force"):
        shop.load("items", first(14, 2), replace=True)
    assert shop.stored("items") == before
    assert shop.load("items", first(15, 2), replace=True, dry_run=True).deleted == 5
    assert shop.load("items", first(1, 2), replace=True, force=True).deleted == 19


@pytest.mark.parametrize("kind", ["items", "users"])
@pytest.mark.parametrize("half", [{f"x{k}": 1 for k in range(200)}, {"x": [1] * 3_000}])
def test_a_row_that_takes_a_record_past_a_limit_is_a_bad_row_and_nothing_is_stored(shop, kind, half):
    first = [{"id": "m", "features": half}]
    second = [{"id": "a"}, {"id": "m", "features": {f"y{name}": half[name] for name in half}}, {"id": "z"}]
    refusal = r"nothing was imported(?s:.*)line 2: 'm' with its stored fields.*(256|4,096).*--overwrite"

    with pytest.raises(InvalidInput, match=refusal):
        shop.load(kind, first, second)
    assert shop.stored(kind) == []
    shop.load(kind, first)
    with pytest.raises(InvalidInput, match=refusal):
        shop.load(kind, second)
    assert shop.stored(kind) == first

    assert shop.load(kind, second, skip_bad_rows=True).bad == 1
    assert sorted(shop.stored(kind), key=lambda record: record["id"]) == [{"id": "a"}, *first, {"id": "z"}]


def test_being_in_stock_publishes_neither_a_draft_nor_an_item_hidden_by_hand(shop):
    def available(rows):
        shop.load("items", rows)
        return [item["id"] for item in shop.stored("items") if item["available"]]

    shop.load("items", "id,status,in_stock\na,draft,false\nb,active,false\nc,active,true\n")
    write(shop.engine, items.patch_item, "c", {"available": False})

    assert available("id,in_stock\na,true\nb,true\nc,true\n") == ["b"]
    assert available("id,status\na,active\n") == ["a", "b"]
    assert available("id,available\nc,true\n") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("update", "text"),
    [
        ("id,short_description\na,Tiny\n", "Peg\nTiny\nOf oak"),
        ("id,title,short_description\na,Hook,Tiny\n", "Hook\nTiny\nOf oak"),
        ("id,title,description\na,Peg,Of ash\n", "Peg\nSmall\nOf ash"),
        ("id,description\na,Of oak\n", "Peg\nSmall\nOf oak"),
        (f"id,remark\na,{'late ' * 50}again\n", f"Peg\nSmall\nOf oak\n{'late ' * 50}again"),
    ],
    ids=range(5),
)
def test_one_text_column_replaces_only_its_own_part_of_the_text(shop, update, text):
    shop.load("items", "id,description,short_description,title\na,Of oak,Small,Peg\n")

    shop.load("items", update)

    assert shop.stored("items")[0]["text"] == text
    assert shop.load("items", update).stored == 0


def test_files_that_span_many_batches_are_applied_in_order_to_every_id(shop, monkeypatch):
    monkeypatch.setattr(spool, "PART_BYTES", 20_000)
    monkeypatch.setattr(patch_spool, "RECORDS_PER_TRANSACTION", 150)
    monkeypatch.setattr(items, "FEWEST_COPIED", 20)
    shop.load("items", "id,brand\nz300,old\n")
    # All the ids of the later files fall into the last of the ranges that the first file sets.
    prices = "id,price\n" + "".join(f"z{k},{k}\n" for k in range(600))
    raised = "id,price\n" + "".join(f"z{k},{k + 1}\n" for k in range(0, 600, 2))

    report = shop.load("items", "id\na\nb\n", prices, raised)

    features = {item["id"]: item.get("features") for item in shop.stored("items")}
    expected = {f"z{k}": {"price": k | 1} for k in range(600)} | {"z300": {"brand": "old", "price": 301}}
    assert features == expected | {"a": None, "b": None}
    assert (report.new, report.changed) == (601, 1)


def test_a_field_that_only_the_last_items_have_keeps_its_role_in_a_later_file(shop):
    catalogue = "id,size\n" + "".join(f"i{k:04},{'XL' * (k > 1_500)}\n" for k in range(2_000))
    shop.load("items", catalogue, attributes=["size"])

    assert shop.load("items", "id,size\nnew,S\n").roles["size"] == "attribute"
