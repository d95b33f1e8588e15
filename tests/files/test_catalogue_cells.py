"""Catalogues as shops, databases and data frames write them."""

import random

import pytest

from foldin.files import Refused


def column(shop, part, name):
    return [item.get(part, {}).get(name) for item in shop.stored("items")]


@pytest.mark.parametrize(
    "cells",
    [
        ['"{oak,""dark, oiled""}"', "{oak}"],
        ["\"['oak', 'dark, oiled']\"", "['oak']"],
        ["\"['oak' 'dark, oiled']\"", "['oak']"],
        ["\"('oak', 'dark, oiled')\"", "\"('oak',)\""],
        [
            "\"[{'id': 1, 'name': 'oak'}, {'id': 2, 'name': 'dark, oiled'}]\"",
            "\"[{'id': 1, 'name': 'oak'}]\"",
        ],
        ['"[{""name"": ""oak""}, {""name"": ""dark, oiled""}]"', '"[{""name"": ""oak""}]"'],
        ['"oak, dark\\, oiled"', "oak"],
    ],
)
def test_a_list_gives_its_members_however_it_is_written(shop, cells):
    shop.load("items", "id,tags\na,{}\nb,{}\n".format(*cells))

    assert column(shop, "features", "tags") == [["oak", "dark, oiled"], ["oak"]]


def test_a_list_in_braces_needs_no_telling_name_and_other_objects_are_attributes(shop):
    shop.load("items", 'id,wood,box,state\na,"{oak,ash}","{\'w\': 2}",[sold]\nb,{},"[{\'w\': 3}]",[new]\n')

    assert column(shop, "features", "wood") == [["oak", "ash"], []]
    assert column(shop, "attributes", "box") == [{"w": 2}, [{"w": 3}]]
    assert column(shop, "features", "state") == ["[sold]", "[new]"]


def test_an_escaped_line_break_in_a_description_separates_words(shop):
    shop.load("items", "id,description\na,Solid oak.\\nOiled.\nb,Saves to C:\\new\\files\n")

    assert [item["text"] for item in shop.stored("items")] == [
        "Solid oak.\nOiled.",
        "Saves to C:\\new\\files",
    ]


def test_a_stray_quote_swallows_no_rows(shop):
    rows = 'id,title,brand\na,"Oak shelf,Nord\nb,Hook,Nord\nc,Rail 24",Lumo\nd,Peg,Lumo\n'

    with pytest.raises(Refused, match="line 2: has a quote that is not closed"):
        shop.load("items", rows)
    shop.load("items", rows.replace(",", "\t"))

    assert column(shop, "attributes", "title") == ['"Oak shelf', "Hook", 'Rail 24"', "Peg"]


def test_quotes_behind_backslashes_are_read_as_mysql_means_them(shop):
    shop.load("items", 'id,title\n0,"A\\\\B"\n1,"Rail 24\\""\n2,"The \\"Nord\\", oak"\n')

    assert column(shop, "attributes", "title") == ["A\\B", 'Rail 24"', 'The "Nord", oak']


@pytest.mark.parametrize("index", ["", "Unnamed: 0"])
def test_a_data_frames_index_and_floats_leave_no_trace(shop, index):
    shop.load("items", f"{index},item_id,maker_id\n0,5.0,8.0\n1,60.0,\n")

    assert shop.stored("items") == [{"id": "5", "features": {"maker_id": "8"}}, {"id": "60"}]


def test_an_id_wrapped_in_a_formula_is_unwrapped_and_an_empty_one_is_a_bad_row(shop):
    report = shop.load("items", 'ISBN,pages\n"=""0012""",90\n"=""""",80\n="0034",70\n', skip_bad_rows=True)

    assert [item["id"] for item in shop.stored("items")] == ["0012", "0034"]
    assert [row[1:] for row in report.bad_rows] == [(3, "ISBN is blank")]


@pytest.mark.parametrize(
    ("name", "cells", "flags"),
    [
        ("availability", "in_stock out_of_stock preorder", {}),
        ("Stock status", "instock outofstock soon", {}),
        ("Status", "active draft active", {}),
        ("published", "1 -1 1", {}),
        ("published", "1.0 (1) 1.0", {}),
        ("state", "active archived backorder", {"map": {"available": "state"}}),
        ("left", "3 0 12", {"map": {"available": "left"}}),
    ],
)
def test_what_cannot_be_sold_is_unavailable(shop, name, cells, flags):
    shop.load("items", "id,{}\na,{}\nb,{}\nc,{}\n".format(name, *cells.split()), **flags)

    assert [item["available"] for item in shop.stored("items")] == [True, False, True]


def test_columns_that_only_share_a_name_with_a_field_stay_features(shop):
    rows = "".join(f"i{k},{('Food', 'Drink')[k % 2]},{('new', 'draft')[k % 2]},1999\n" for k in range(60))

    shop.load("items", "id,Group,status,published\n" + rows)

    assert shop.stored("items")[0] == {
        "id": "i0",
        "features": {"Group": "Food", "status": "new", "published": 1999},
    }


def test_variants_are_grouped_by_the_usual_column(shop):
    shop.load("items", "id,item_group_id\na,7.0\nb,7.0\nc,\n")

    assert [item.get("group") for item in shop.stored("items")] == ["7", "7", None]


def test_a_few_order_lines_give_their_items_nothing_of_the_buyer(shop):
    rows = """Order no,Contact,Email,Town,sku,Product name,Price,Qty
1,A B,a@shop.example,Bergen,lamp,Desk lamp,40,1
2,C D,c@shop.example,Bergen,lamp,Desk lamp,40,1
"""
    shop.load("items", rows)
    lamp = {
        "id": "lamp",
        "text": "Desk lamp",
        "features": {"Price": 40},
        "attributes": {"Product name": "Desk lamp"},
    }
    assert shop.stored("items") == [lamp]

    shop.load("items", rows, attributes=["Town"])
    assert column(shop, "attributes", "Town") == ["Bergen"]


def test_contact_details_reach_no_item_even_where_nothing_else_shows_an_order(shop):
    shop.load("items", "sku,finish,who,Phone,icon\nlamp,brass,a@shop.example,555 0100,lamp@2x.png\n")

    assert shop.stored("items") == [
        {"id": "lamp", "features": {"finish": "brass"}, "attributes": {"icon": "lamp@2x.png"}}
    ]


def test_in_many_order_lines_a_column_goes_with_the_item_or_the_buyer_by_its_values(shop):
    rng, lines = random.Random(0), ["bill,client_no,code,aisle,land"]
    for bill in range(200):
        client = rng.randrange(50)
        land = "NO" if client else "SE"  # so common that nearly all of an item's rows agree on it
        lines += [f"{bill},{client},p{item},aisle {item % 4},{land}" for item in rng.sample(range(20), 3)]

    shop.load("items", "\n".join(lines))

    assert shop.stored("items")[0] == {"id": "p0", "features": {"aisle": "aisle 0"}}


def test_a_catalogue_with_sellers_or_shipping_columns_is_not_taken_for_orders(shop):
    shop.load("items", "id,user_id,shipping weight,finish\na,7,2,oiled\nb,7,3,raw\n")

    assert shop.stored("items")[0]["features"] == {"user_id": "7", "shipping weight": 2, "finish": "oiled"}


def test_a_time_keeps_its_fraction_of_a_second(shop):
    shop.load("items", "id,added\na,2025-06-01T08:00:00.000Z\nb,2025-06-01 10:00:00.250+02:00\n")

    assert column(shop, "attributes", "added") == ["2025-06-01T08:00:00Z", "2025-06-01T08:00:00.250Z"]


@pytest.mark.parametrize(
    "buyers", ["Order #,Who,Town", "Ref,Ship Name,Town", "Ref,Who,Street address", "Ref,Who,Phone"]
)
def test_any_sign_of_a_buyer_keeps_all_their_columns_off_the_item(shop, buyers):
    shop.load("items", f"{buyers},SKU,Qty,Brand\n1,A B,555 0100,peg,1,Nord\n2,C D,555 0101,rail,2,Nord\n")

    assert shop.stored("items")[0] == {"id": "peg", "features": {"Brand": "Nord"}}


def test_the_phone_that_a_case_fits_is_no_sign_of_a_buyer(shop):
    shop.load("items", "SKU,Qty,Phone,finish\ncase,1,Model 7,matt\n")

    assert shop.stored("items")[0]["features"] == {"Phone": "Model 7", "finish": "matt"}
