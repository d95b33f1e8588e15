"""Shops' own exports import with no flags, also after a spreadsheet has saved them again."""

import csv
import gzip
import io

import openpyxl
import orjson
import polars as pl
import pytest

from foldin.files import Refused
from foldin.files.read import json_files

SHOPIFY_OLD = (
    "Handle,Title,Body (HTML),Vendor,Tags,Published,Option1 Name,Option1 Value,Variant SKU,"
    "Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,"
    "Variant Price,Image Src,Status\n"
)
SHOPIFY_NEW = (
    "URL handle,Title,Description,Vendor,Tags,Published on online store,Option1 name,Option1 value,SKU,"
    "Inventory tracker,Inventory quantity,Continue selling when out of stock,Price,Product image URL,Status\n"
)
SHOPIFY_PRODUCTS = """\
sock,Trail sock,"<p>Merino,
knitted</p>",Nord,"wool, a|b",true,Size,S,'0071,shopify,4,deny,12.50,https://cdn.example/1.jpg,active
sock,,,,,,,M,SOCK-M,shopify,0,deny,13.50,https://cdn.example/2.jpg,
sock,,,,,,,L,,shopify,0,continue,14.50,,
sock,,,,,,,,,,,,,https://cdn.example/3.jpg,
flask,Steel flask,,Lumo,,true,Title,Default Title,,,0,deny,30.00,,draft
"""
SHOPIFY_ORDERS = """\
Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku,\
Billing Name,Cancelled at,Id
#11,a@shop.example,paid,2025-03-01 10:30:00 +0100,2,Trail sock - M,13.50,SOCK-M,A B,,7001
#11,,,,1,Trail sock - L,14.50,,,,
#12,,voided,2025-03-02 10:30:00 +0100,1,Steel flask,30.00,,C D,2025-03-03 08:00:00 +0100,7002
#12,,,2025-03-02 10:30:00 +0100,3,Trail sock - M,13.50,SOCK-M,,,
"""
WOOCOMMERCE = """\
ID,Type,SKU,Name,Published,Description,In stock?,Regular price,Categories,Parent,Attribute 1 name,\
Attribute 1 value(s),Download 1 URL
20,variable,tent,Dome tent,1,Light.\\nDry.,1,,"Camp\\, hike > Tents, Sale",,Colour,"Red, Green",
21,variation,,Dome tent - Red,1,,1,199.5,,tent,Colour,Red,
22,variation,,Dome tent - Green,1,,0,210,,id:20,Colour,Green,
23,"simple, downloadable",map,Trail map,-1,,1,5,Maps,,,,https://shop.example/secret.pdf
"""
MERCHANT = """\
id,title,description,link,availability,price,gtin,item_group_id,product_type,shipping
p1,Oak & ash shelf,Oiled,https://shop.example/p1,in stock,\
49.90 EUR,0012345678905,shelf,"Home > Hall, Den",DE:4.90 EUR
p2,Pine shelf,Raw,https://shop.example/p2,out_of_stock,19.00 EUR,,shelf,"Home > Hall, Den",
"""
MERCHANT_ITEMS = """
<{0}><g:id>p1</g:id><title>Oak &amp; ash shelf</title><g:description><![CDATA[Oiled]]></g:description>
  {1}<g:availability>in stock</g:availability><g:price>49.90 EUR</g:price><g:gtin>0012345678905</g:gtin>
  <g:item_group_id>shelf</g:item_group_id><g:product_type>Home &gt; Hall, Den</g:product_type>
  <g:shipping> <g:country>DE</g:country> <g:price>4.90 EUR</g:price> </g:shipping></{0}>
<{0}><g:id>p2</g:id><title>Pine shelf</title><g:description>Raw</g:description>
  <g:link>https://shop.example/p2</g:link><g:availability>out_of_stock</g:availability>
  <g:price>19.00 EUR</g:price><g:item_group_id>shelf</g:item_group_id>
  <g:product_type>Home &gt; Hall, Den</g:product_type></{0}>
"""
GOOGLE = 'xmlns:g="http://base.google.com/ns/1.0"'
MERCHANT_XML = [
    f"<rss {GOOGLE}><channel><title>Shop</title>"
    + MERCHANT_ITEMS.format("item", "<link>https://shop.example/p1</link>")
    + "</channel></rss>",
    f'<?xml version="1.0"?><feed xmlns="http://www.w3.org/2005/Atom" {GOOGLE}>'
    + MERCHANT_ITEMS.format("entry", '<link href="https://shop.example/p1"/>')
    + "</feed>",
]


def is_amount(cell):
    return "." in cell and cell.replace(".", "", 1).isdigit()


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append([float(cell) if is_amount(cell) else cell or None for cell in row])
    book.save(file)
    return file.getvalue()


def saved_again(text):
    """The same table in three dialects of CSV, with its columns reversed, and as a workbook."""
    header, *rows = csv.reader(io.StringIO(text))
    commas = [[cell.replace(".", ",") if is_amount(cell) else cell for cell in row] for row in rows]
    title = ["Export", *[""] * (len(header) - 1)]
    return [
        "\ufeff" + as_csv([header, *rows]).replace(",true,", ",TRUE,"),
        as_csv([header, *commas], delimiter=";"),
        as_csv([title, [], header, *rows], delimiter="\t"),
        as_csv([row[::-1] for row in [header, *rows]]),
        as_workbook([title, header, *rows]),
    ]


def assert_resaved_copies_change_nothing(shop, kind, text):
    for copy in saved_again(text):
        report = shop.load(kind, copy, overwrite=kind == "items")
        assert (report.stored, report.bad) == (0, 0), copy


def events(shop, *names):
    return sorted((tuple(map(row.get, names)) for row in shop.stored("interactions")), key=str)


@pytest.mark.parametrize("header", [SHOPIFY_OLD, SHOPIFY_NEW])
def test_a_shopify_variant_is_an_item_with_its_products_cells(shop, header):
    price, image = header.split(",")[-3:-1]

    shop.load("items", header + SHOPIFY_PRODUCTS)

    stored = {item["id"]: item for item in shop.stored("items")}
    assert {
        id: (item["group"], item["available"], item["features"][price]) for id, item in stored.items()
    } == {
        "0071": ("sock", True, 12.5),
        "SOCK-M": ("sock", False, 13.5),
        "sock:L": ("sock", True, 14.5),
        "flask": ("flask", False, 30),
    }
    medium = stored["SOCK-M"]
    assert medium["text"] == "Trail sock\n<p>Merino,\nknitted</p>"
    assert medium["features"] == {"Vendor": "Nord", "Tags": ["wool", "a|b"], "Size": "M", price: 13.5}
    assert (medium["attributes"]["Title"], medium["attributes"][image]) == (
        "Trail sock",
        "https://cdn.example/1.jpg",
    )
    assert len(medium["attributes"]["Images"]) == 3
    assert_resaved_copies_change_nothing(shop, "items", header + SHOPIFY_PRODUCTS)


def test_shopify_rows_that_were_sorted_still_find_their_product(shop):
    header, *rows = csv.reader(io.StringIO(SHOPIFY_OLD + SHOPIFY_PRODUCTS))

    shop.load("items", as_csv([header, *reversed(rows)]))

    assert [item["attributes"]["Title"] for item in shop.stored("items")].count("Trail sock") == 3


def test_with_the_handle_as_the_id_a_shopify_product_is_one_item(shop):
    shop.load("items", SHOPIFY_OLD + SHOPIFY_PRODUCTS, map={"id": "Handle"})

    _, sock = shop.stored("items")
    assert (sock["id"], sock["available"], sock["attributes"]["Title"]) == ("sock", True, "Trail sock")
    assert (sock["features"]["Size"], sock["features"]["Variant Price"]) == (["S", "M", "L"], 12.5)


def test_shopify_orders_give_their_lines_and_take_back_the_cancelled_ones(shop):
    shop.load("items", SHOPIFY_OLD + SHOPIFY_PRODUCTS)

    shop.load("interactions", SHOPIFY_ORDERS)

    assert events(shop, "order_id", "item_id", "user_id", "type", "quantity", "price", "timestamp") == [
        ("#11", "SOCK-M", "a@shop.example", "purchase", 2, 13.5, "2025-03-01T09:30:00Z"),
        ("#11", "sock:L", "a@shop.example", "purchase", 1, 14.5, "2025-03-01T09:30:00Z"),
        ("#12", "SOCK-M", None, "cancel", -3, 13.5, "2025-03-03T07:00:00Z"),
        ("#12", "SOCK-M", None, "purchase", 3, 13.5, "2025-03-02T09:30:00Z"),
        ("#12", "flask", None, "cancel", -1, 30, "2025-03-03T07:00:00Z"),
        ("#12", "flask", None, "purchase", 1, 30, "2025-03-02T09:30:00Z"),
    ]
    assert_resaved_copies_change_nothing(shop, "interactions", SHOPIFY_ORDERS)
    later = shop.load("interactions", SHOPIFY_ORDERS.replace("paid", "refunded"))
    assert (later.new, later.unchanged) == (2, 6)
    cancelled = SHOPIFY_ORDERS.replace("A B,,", "A B,2025-03-09 08:00:00 +0100,")
    assert shop.load("interactions", cancelled).unchanged == 8


@pytest.mark.parametrize("flags", [{}, {"map": {"id": "Lineitem sku"}, "skip_bad_rows": True}])
def test_items_from_shopify_orders_have_nothing_of_the_buyer(shop, flags):
    shop.load("items", SHOPIFY_ORDERS, **flags)

    assert shop.stored("items")[0] == {
        "id": "SOCK-M",
        "text": "Trail sock - M",
        "features": {"Lineitem price": 13.5},
        "attributes": {"Lineitem name": "Trail sock - M"},
    }


def test_a_woocommerce_variation_inherits_from_its_parent(shop):
    shop.load("items", WOOCOMMERCE)

    stored = shop.stored("items")
    assert [(item["id"], item.get("group"), item["available"]) for item in stored] == [
        ("20", "20", True),
        ("21", "20", True),
        ("22", "20", False),
        ("23", None, False),
    ]
    assert stored[1]["text"] == "Dome tent - Red\nLight.\nDry."
    assert stored[1]["features"] == {
        "Categories": ["Camp, hike > Tents", "Sale"],
        "Colour": ["Red"],
        "Regular price": 199.5,
    }
    assert "secret" not in str(stored)
    assert_resaved_copies_change_nothing(shop, "items", WOOCOMMERCE)


def test_a_merchant_feed_is_the_same_as_a_table_as_rss_and_as_atom(shop):
    shop.load("items", MERCHANT)

    first, second = shop.stored("items")
    assert first == {
        "id": "p1",
        "group": "shelf",
        "available": True,
        "text": "Oak & ash shelf\nOiled",
        "features": {"price": 49.9, "product_type": "Home > Hall, Den"},
        "attributes": {
            "title": "Oak & ash shelf",
            "link": "https://shop.example/p1",
            "availability": "in stock",
            "gtin": "0012345678905",
            "shipping": "DE:4.90 EUR",
        },
    }
    assert second["available"] is False
    assert [shop.load("items", feed, overwrite=True).unchanged for feed in MERCHANT_XML] == [2, 2]
    assert_resaved_copies_change_nothing(shop, "items", MERCHANT)


def ga4(second, name, items=(), **more):
    stamp = str(1_740_821_400_000_000 + second * 10**6)
    return {"event_date": "20250301", "event_timestamp": stamp, "event_name": name} | {
        "user_pseudo_id": "88.1740",
        "user_id": more.get("user"),
        "ecommerce": {"transaction_id": more.get("order", "(not set)")},
        "items": [{"item_id": id, "quantity": "2", "price": 4.5} for id in items],
    }


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_each_item_of_a_ga4_event_is_an_interaction_and_a_login_merges_the_visitor(shop, form):
    archive = [
        ga4(0, "page_view"),
        ga4(1, "add_to_cart", ["peg"]),
        ga4(2, "spin_wheel", ["peg"]),
        ga4(3, "purchase", ["peg", "rail"], user="ann", order="T1"),
    ]
    if form == "parquet":
        pl.DataFrame(archive).write_parquet(archive := shop.folder / "events.parquet")

    report = shop.load("interactions", archive)

    assert (report.new, report.dropped, report.merged) == (3, 2, 1)
    assert "'spin_wheel' events were left out" in report.notes[-1]
    assert events(shop, "user_id", "item_id", "type", "order_id", "quantity", "price", "timestamp") == [
        ("ann", "peg", "purchase", "T1", 2, 4.5, "2025-03-01T09:30:03Z"),
        ("ann", "rail", "purchase", "T1", 2, 4.5, "2025-03-01T09:30:03Z"),
        ("anon:88.1740", "peg", "add_to_cart", None, 2, 4.5, "2025-03-01T09:30:01Z"),
    ]
    assert shop.stored("users") == [{"id": "anon:88.1740", "merged_into": "ann"}]


@pytest.mark.parametrize("flags", [{}, {"map": {"user_id": "user_pseudo_id"}}])
def test_flat_ga4_events_keep_their_types_and_times(shop, flags):
    rows = """event_date,event_timestamp,event_name,user_pseudo_id,item_id
20250301,1740821400000001,add_to_cart,v1,peg
20250301,1740821460000001,remove_from_cart,v1,peg
20250301,1740821470000001,scroll,v1,(not set)
"""
    shop.load("interactions", rows, **flags)

    assert events(shop, "type", "timestamp") == [
        ("add_to_cart", "2025-03-01T09:30:00.000001Z"),
        ("remove_from_cart", "2025-03-01T09:31:00.000001Z"),
    ]


def segment(number, event=None, user=None, **properties):
    call = {"type": "track", "event": event, "properties": properties} if event else {"type": "identify"}
    sender = {"anonymousId": "v1", "userId": user}
    return call | sender | {"messageId": f"m{number}", "timestamp": f"2025-03-01T09:30:0{number}.000Z"}


@pytest.mark.parametrize("chunk", [1, 10_000])
def test_a_segment_archive_gives_views_orders_refunds_and_merges(shop, monkeypatch, chunk):
    monkeypatch.setattr(json_files, "CHUNK_CHARACTERS", chunk)
    products = [{"product_id": "peg", "quantity": 2, "price": 4.5}, {"product_id": "rail", "price": 9}]
    messages = [
        segment(0, "Signed Up"),
        segment(1, "Product Viewed", product_id="peg"),
        segment(2, user="ann"),
        segment(3, "Order Completed", "ann", order_id="o1", products=products),
        segment(4, "Order Refunded", "ann", order_id="o1"),
    ]
    archive = gzip.compress(
        b"\n".join(map(orjson.dumps, [*messages, messages[1] | {"timestamp": "2025-03-02"}]))
    )

    report = shop.load("interactions", archive)

    assert (report.new, report.unchanged, report.dropped, report.merged) == (5, 1, 2, 1)
    assert events(shop, "id", "user_id", "item_id", "type", "order_id", "quantity", "price") == [
        ("m1", "anon:v1", "peg", "view", None, None, None),
        ("m3/0", "ann", "peg", "purchase", "o1", 2, 4.5),
        ("m3/1", "ann", "rail", "purchase", "o1", None, 9),
        ("m4/0", "ann", "peg", "refund", "o1", 2, 4.5),
        ("m4/1", "ann", "rail", "refund", "o1", 1, 9),
    ]
    assert shop.stored("users") == [{"id": "anon:v1", "merged_into": "ann"}]
    assert shop.load("interactions", archive).new == 0


def test_a_segment_message_can_be_read_by_a_key_of_the_shops_own(shop):
    shop.load(
        "interactions", [segment(1, "Product Viewed", "ann", code="peg")], map={"item_id": "properties.code"}
    )

    assert events(shop, "id", "user_id", "item_id", "type") == [("m1", "ann", "peg", "Product Viewed")]


def test_ga4_merges_use_the_same_clean_ids_as_its_events(shop):
    users = ["undefined", "NaN", "\\N", "41.0", "1.23457E+12", "x" * 600]
    rows = "".join(f"login,1740821400,v{k},{user},\n" for k, user in enumerate(users))
    views = "view_item,1740821401,v0,undefined,peg\nview_item,1740821401,v3,41.0,peg\n"

    shop.load("interactions", "event_name,event_timestamp,user_pseudo_id,user_id,item_id\n" + rows + views)

    assert shop.stored("users") == [{"id": "anon:v3", "merged_into": "41"}]
    assert events(shop, "user_id") == [("41",), ("anon:v0",)]


@pytest.mark.parametrize("header", ["id,name,regular_price", "sku,handle,vendor"])
def test_a_file_that_resembles_an_export_keeps_its_own_available_and_group(shop, header):
    shop.load("items", f"{header},available,group\na,peg,5,false,pegs\n")

    (item,) = shop.stored("items")
    assert (item["id"], item["available"], item["group"]) == ("a", False, "pegs")


def test_a_partial_shopify_export_is_judged_with_the_stored_cells(shop):
    def available(update):
        shop.load("items", "Handle,Variant SKU," + update)
        return [item["id"] for item in shop.stored("items") if item["available"]]

    shop.load("items", SHOPIFY_OLD + SHOPIFY_PRODUCTS)

    assert available("Status\nsock,SOCK-M,active\n") == ["0071", "sock:L"]
    assert available("Variant Inventory Qty\nsock,SOCK-M,5\nsock,0071,0\nflask,,9\n") == ["SOCK-M", "sock:L"]


def test_woocommerce_variations_come_back_when_their_parent_is_published(shop):
    shop.load("items", WOOCOMMERCE.replace("Dome tent,1", "Dome tent,-1"))
    assert not any(item["available"] for item in shop.stored("items"))

    shop.load("items", WOOCOMMERCE)
    assert [item["available"] for item in shop.stored("items")] == [True, True, False, False]


def test_shopify_variants_that_share_a_sku_stay_apart_and_get_their_own_orders(shop):
    products = "Handle,Title,Option1 Value,Variant SKU\npeg,Peg,S,X\npeg,,M,X\nrail,Rail,Default Title,X\n"
    orders = "Name,Email,Lineitem quantity,Lineitem name,Lineitem sku\n#1,a,1,Rail,X\n#1,a,2,Peg - M,X\n"

    assert "share a SKU" in shop.load("items", products).notes[0]
    shop.load("interactions", orders)

    assert [(item["id"], item["text"]) for item in shop.stored("items")] == [
        ("X", "Peg"),
        ("peg:S", "Peg"),
        ("rail", "Rail"),
    ]
    assert events(shop, "item_id", "quantity") == [("X", 2), ("rail", 1)]


FEE_ORDERS = """\
Name,Email,Financial Status,Lineitem quantity,Lineitem name,Lineitem sku,Lineitem requires shipping,Notes
#1,Ann@Shop.example,partially_refunded,1,Shipping Protection - 2.00,SP,false,
#1,,,1,Knitting tips (PDF),PDF,false,
#1,,,1,Gift box,BOX,true,
#2,bob@shop.example,refunded,1,Old mug,GONE,true,
#2,,,1,Tip,,false,
"""
FEE_PRODUCTS = """\
Handle,Title,Variant SKU,Variant Requires Shipping
sp,Shipping Protection,SP,false
pdf,Knitting tips (PDF),PDF,false
box,Gift box,BOX,true
"""


def test_shopify_fees_are_hidden_and_their_lines_left_out_but_downloads_are_not(shop):
    shop.load("items", FEE_PRODUCTS)

    report = shop.load("interactions", FEE_ORDERS, skip_item=["BOX"])

    assert [item["id"] for item in shop.stored("items") if not item["available"]] == ["SP"]
    assert events(shop, "item_id", "type") == [("GONE", "purchase"), ("GONE", "refund"), ("PDF", "purchase")]
    assert (report.rows, report.new, report.dropped, report.unchanged) == (6, 3, 3, 0)


def test_a_shopify_report_names_the_files_own_columns_and_what_was_not_applied(shop):
    shop.load("items", FEE_PRODUCTS)

    report = shop.load("interactions", FEE_ORDERS)

    assert list(report.roles) == FEE_ORDERS.partition("\n")[0].split(",")
    assert (report.roles["Lineitem sku"], report.roles["Financial Status"]) == ("item_id", "type")
    notes = "\n".join(report.notes)
    assert "in no list: 'GONE' (1)" in notes
    assert "came back: 1, such as '#1'" in notes


def test_a_shopify_buyer_is_also_known_by_their_address_in_lower_case(shop):
    shop.load("interactions", FEE_ORDERS)

    assert shop.stored("users") == [{"id": "ann@shop.example", "merged_into": "Ann@Shop.example"}]


@pytest.mark.parametrize("together", [True, False])
def test_the_spellings_of_an_address_in_two_shopify_exports_are_one_person(shop, together):
    header = "Name,Email,Created at,Lineitem quantity,Lineitem sku,Lineitem name\n"
    exports = [f"{header}#{name},{name}@x.com,2026-03-01,1,hat,Hat\n" for name in ("Ann", "ANN")]

    for files in [exports] if together else zip(exports):
        shop.load("interactions", *files)

    assert shop.stored("users") == [
        {"id": f"{name}@x.com", "merged_into": "Ann@x.com"} for name in ("ANN", "ann")
    ]
    assert shop.load("interactions", *exports, dry_run=True).merged == 0


@pytest.mark.parametrize("together", [True, False])
def test_a_ga4_refund_with_no_items_takes_back_what_is_left_of_its_order(shop, together):
    order = [ga4(1, "purchase", ["peg", "rail"], order="T1"), ga4(2, "refund", ["peg"], order="T1")]
    refunds = [ga4(3, "refund", order="T1"), ga4(4, "refund", order="T9")]
    if not together:
        shop.load("interactions", order)
    files = [refunds, order] if together else [refunds]

    report = shop.load("interactions", *files)

    assert events(shop, "type", "item_id", "quantity", "price", "timestamp")[2:] == [
        ("refund", "peg", 2, 4.5, "2025-03-01T09:30:02Z"),
        ("refund", "rail", 2, 4.5, "2025-03-01T09:30:03Z"),
    ]
    assert (report.dropped, report.unchanged, "'T9'" in report.notes[-1]) == (1, 0, True)
    assert shop.load("interactions", *files).new == 0


@pytest.mark.parametrize("login", [[], [ga4(2, "login", user="ann")]], ids=["at the refund", "before"])
def test_a_ga4_refund_with_no_items_finds_an_order_of_a_visitor_who_has_since_logged_in(shop, login):
    shop.load("interactions", [ga4(1, "purchase", ["peg"], order="T1"), *login])
    device = {"user_pseudo_id": "another"} if login else {}

    shop.load("interactions", [ga4(4, "refund", user="ann", order="T1") | device])

    assert events(shop, "type", "item_id") == [("purchase", "peg"), ("refund", "peg")]


def test_a_file_of_only_refunds_of_unknown_orders_is_refused_with_the_remedy(shop):
    with pytest.raises(Refused, match="Import them with their orders' files"):
        shop.load("interactions", [ga4(4, "refund", order="T9")])


def test_a_ga4_login_with_an_empty_list_of_items_merges_the_visitor(shop):
    shop.load("interactions", [ga4(0, "view_item", ["peg"]), ga4(1, "login", user="ann")])

    assert shop.stored("users") == [{"id": "anon:88.1740", "merged_into": "ann"}]
