"""Workbooks, XML, JSON arrays and nested keys."""

import gzip
import json
import zipfile
from datetime import datetime

import openpyxl
import pytest

from foldin import limits
from foldin.files import Refused

LAMPS = [{"id": "a", "price": 1.5}, {"id": "b", "price": 2}]


def workbook(shop, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for row in sheet.iter_rows():
            for cell in row:
                if cell.value == 71:
                    cell.number_format = "00000"
    book.save(shop.folder / "book.xlsx")
    return shop.folder / "book.xlsx"


def repacked(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name == member else content)
    return path


def test_a_workbooks_cells_are_read_as_they_are_shown_and_bad_rows_have_their_numbers(shop):
    rows = [
        ["id", "description", "price", "added", "organic"],
        [71, "Two\nlines", 0.1 + 0.2, datetime(2025, 3, 1, 9, 30), True],
        [],
        [12_345_678_901_234_567_000, None, 1],
        [17850.0, None, 1.234],
    ]

    report = shop.load("items", workbook(shop, Notes=[["Read me"]], Products=rows), skip_bad_rows=True)

    assert shop.stored("items") == [
        {
            "id": "00071",
            "text": "Two\nlines",
            "features": {"price": 0.3, "organic": True},
            "attributes": {"added": "2025-03-01T09:30:00Z"},
        },
        {"id": "17850", "features": {"price": 1.234}},
    ]
    assert [(row.line, "rounded" in row.cause) for row in report.bad_rows] == [(4, True)]
    assert report.notes == ["only the sheet 'Products' was read; --sheet reads one of 'Notes'"]


def test_a_flag_chooses_the_sheet(shop):
    path = workbook(shop, Old=[["id"], ["a"]], New=[["id"], ["b"]])

    with pytest.raises(Refused, match="--sheet 'Next' is none of 'Old', 'New'"):
        shop.load("items", path, sheet="Next")
    shop.load("items", path, sheet="New")
    assert shop.stored("items") == [{"id": "b"}]


def test_a_workbook_that_unpacks_past_the_limit_is_refused(shop, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 100_000)
    sheet = "xl/worksheets/sheet1.xml"

    with pytest.raises(Refused, match="the limit is 100,000"):
        shop.load("items", repacked(workbook(shop, A=[["id"], ["a"]]), sheet, lambda xml: xml + b" " * 10**5))
    with pytest.raises(Refused, match="too large"):
        shop.load("items", workbook(shop, A=[["id"], *[{"A": "a", "XFD": 1}] * 4]))


def test_xml_entities_are_never_expanded(shop):
    secret = shop.file("hidden", "secret.txt")
    for entity in '"lamp"', f'SYSTEM "file://{secret}"':
        with pytest.raises(Refused, match="entities"):
            shop.load(
                "items",
                f'<?xml version="1.0"?><!DOCTYPE r [<!ENTITY e {entity}>]><r><item><id>&e;</id></item></r>',
            )

    doctype = b'<!DOCTYPE worksheet [<!ENTITY e "lamp">]>'
    with pytest.raises(Refused, match="Entities"):
        shop.load(
            "items",
            repacked(
                workbook(shop, A=[["id"], ["a"]]), "xl/worksheets/sheet1.xml", lambda xml: doctype + xml
            ),
        )


def test_a_feed_that_is_cut_off_imports_nothing(shop):
    with pytest.raises(Refused, match="XML cannot be read"):
        shop.load("items", "<rss><channel><item><id>a</id></item><item><id>b")
    assert shop.stored("items") == []


def test_a_json_array_gives_the_same_records_as_json_lines(shop):
    shop.load("items", LAMPS)
    indented = json.dumps(LAMPS, indent=2)
    files = [
        "\ufeff" + indented,
        gzip.compress(indented.encode()),
        shop.file(json.dumps({"products": LAMPS, "page": 1}, indent=2), "products.json"),
    ]

    assert [shop.load("items", file).unchanged for file in files] == [2, 2, 2]
    assert shop.load("items", indented.encode("utf-16"), encoding="utf-16").unchanged == 2


def test_nested_keys_can_be_mapped(shop):
    product = {"key": {"sku": "a"}, "variants": [{"price": 3, "size": "S"}, {"price": 4, "size": "M"}]}
    flags = {"map": {"id": "key.sku", "price": "variants.0.price", "sizes": "variants.size"}}

    shop.load("items", [product], ignore=["key,variants"], **flags)

    assert shop.stored("items") == [{"id": "a", "features": {"price": 3, "sizes": ["S", "M"]}}]
    with pytest.raises(Refused, match=r"'key\.code' names no column"):
        shop.load("items", [product], map={"id": "key.code"})


def test_each_line_of_a_nested_order_is_an_interaction(shop):
    order = {"id": 7, "buyer": {"id": 3}, "lines": [{"sku": "a", "price": "2.50"}, {"sku": "b"}]}
    paths = {"order_id": "id", "user_id": "buyer.id", "item_id": "lines.sku", "price": "lines.price"}

    shop.load("interactions", [order], map=paths)

    stored = [[row.get(field) for field in paths] for row in shop.stored("interactions")]
    assert stored == [["7", "3", "a", 2.5], ["7", "3", "b", None]]
