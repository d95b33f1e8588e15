import re

import orjson
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from foldin.files.infer.cell_types import parse_number
from foldin.files.json_text import CANONICAL_NUMBER, json_strings
from foldin.store.facts import items
from tests.store.writing import write


def test_every_character_is_escaped_as_orjson_escapes_it():
    texts = [f"a{chr(code)}\\" for code in (*range(0x300), 0x2028, 0xFFFF, 0x1F600)]

    assert json_strings(pl.Series(texts)).to_list() == [orjson.dumps(text).decode() for text in texts]


@given(st.from_regex(re.compile(CANONICAL_NUMBER), fullmatch=True))
def test_a_canonical_number_is_spelt_the_same_after_parsing(text):
    assert orjson.dumps(parse_number(text)).decode() == text


def test_an_imported_record_is_stored_exactly_as_the_same_record_sent_over_http(shop):
    shop.load("items", 'id,price,Zone,é,title\n"a""",12.50,x\\y,a|b,"two\nlines"\nb,3,,c|d,\n')
    stored = shop.stored("items")

    assert stored[0]["features"] == {"price": 12.5, "Zone": "x\\y", "é": ["a", "b"]}
    assert write(shop.engine, items.write_items, stored).unchanged == 2
