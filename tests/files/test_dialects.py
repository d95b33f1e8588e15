"""Files as people save them give the same rows as clean ones."""

import gzip
import itertools

import polars as pl
import pytest

from foldin.errors import InvalidInput
from foldin.files import Options
from foldin.files.load.importing import validate_options
from foldin.files.load.interactions.rows import InteractionRows
from foldin.files.read import delimited
from foldin.files.source import ImportJob
from foldin.progress import quiet
from foldin.schemas.weights import Weights
from foldin.store import connect

CLEAN = "user_id,item_id,weight\n007,café,1.5\n17850.0,a b,-1200\n"
ROWS = [("007", "café", 1.5), ("17850.0", "a b", -1200)]


@pytest.fixture(scope="module")
def empty_database(new_database):
    engine = connect(new_database())
    yield engine
    engine.dispose()


@pytest.fixture
def read(tmp_path, empty_database):
    def read(content, name="rows.csv", fields=("user_id", "item_id", "weight"), **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = validate_options("interactions", Options(**options))
        job = ImportJob(empty_database, "interactions", options, Weights({}, 4), tmp_path, quiet)
        with job.open(path) as source:
            frames = list(InteractionRows(source))
        return pl.concat(frames).select(fields).rows(), [row[1:] for row in job.report.bad_rows]

    return read


SAVED = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "gzip": gzip.compress(CLEAN.encode()),
    **{f"separated by {mark!r}": CLEAN.replace(",", mark) for mark in ["\t", ";", "|", "::"]},
    "german excel": "\ufeffsep=;\r\nUser ID;Item ID;WEIGHT\r\n007;café;1,5\r\n17850.0;a b;-1.200\r\n;;\r\n",
    "padded": CLEAN.replace(",", " , ").replace("\n", " \xa0\n"),
    "quoted": '"user_id", "item_id", "weight"\n"007", "café", "1.5"\n"17850.0", "a b", "-1,200"\n',
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": "Sales; all shops\nExported by,ann\n\n" + CLEAN,
    "wrapped names": CLEAN.replace("item_id", '"Item\nid"'),
    "two files joined": CLEAN.replace("17850", "user_id,item_id,weight\n17850"),
    "other names": CLEAN.replace("user_id,item_id", "customerId,SKU"),
    "accountant": CLEAN.replace("-1200", '"($1,200.00)"').replace("1.5", "$1.50"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_saved_another_way_gives_the_same_rows(read, way):
    assert read(SAVED[way]) == (ROWS, [])


def test_a_file_with_no_header_is_named_by_columns_or_by_numbers(read):
    bare = CLEAN.partition("\n")[2].replace(",", "::")

    assert read(bare, columns=["user_id,item_id,weight"]) == (ROWS, [])
    assert read(bare, map={"user_id": "1", "item_id": "2", "weight": "3"}) == (ROWS, [])
    assert read(CLEAN, columns=["user_id,item_id,weight"]) == (ROWS, [])
    with pytest.raises(InvalidInput, match="--columns user_id,item_id"):
        read(bare)


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 2), ("utf-16", 1)])
def test_another_encoding_is_refused_with_its_line_until_it_is_named(read, encoding, line):
    with pytest.raises(InvalidInput, match=f"line {line} is not utf-8 text.*--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding) == (ROWS, [])


def test_trim_ids_drops_a_point_zero_and_nothing_else(read):
    assert read(CLEAN, fields=["user_id"], trim_ids=True)[0] == [("007",), ("17850",)]


@pytest.mark.parametrize("chunk", [1, 30, 10_000])
def test_bad_rows_have_their_own_lines_wherever_chunks_end(read, monkeypatch, chunk):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", chunk)
    lines = [
        "user_id,item_id,weight",
        'a,"two\n\nparagraphs",1',
        ",blank,1",
        "",
        'a,"never closed,1',
        'a,"Heat" (1995),2',
        'a,12" ruler,3',
        "a,x,NaN",
        "a,x,1e30",
        "a,x",
        "a,x,1,5",
        "a,1.23457E+12,1",
        "a,b\0c,1",
        "Total,,12",
    ]

    rows, bad = read("\n".join(lines), fields=["item_id", "line"])

    assert rows == [("two\n\nparagraphs", 2), ('"Heat" (1995)', 8), ('12" ruler', 9)]
    causes = {
        5: "user_id is blank",
        7: "quote that is not closed",
        10: "weight 'NaN' is not a number",
        11: "less than or equal to 1000000",
        12: "has 2 cells",
        13: "has 4 cells",
        14: "rounded by a spreadsheet",
        15: "NUL",
        16: "totals",
    }
    assert [line for line, _ in bad] == list(causes)
    assert [cause for line, cause in bad if causes[line] not in cause] == []


def test_a_doubtful_cell_is_settled_by_a_later_one_or_refused_with_the_flag(read, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1)
    ambiguous, fields = (
        "user_id;item_id;weight;date\na;b;1;01/01/1970\na;b;1.234;02/01/1970\n",
        ["weight", "timestamp"],
    )
    day = 86_400 * 10**6

    assert read(ambiguous + "a;b;0,5;13/01/1970\n", fields=fields)[0][1] == (1234, day)
    assert read(ambiguous + "a;b;0.5;01/13/1970\n", fields=fields)[0][1] == (1.234, 31 * day)
    with pytest.raises(InvalidInput, match=r"line 3: weight '1\.234'.*--decimal comma"):
        read(ambiguous)
    with pytest.raises(InvalidInput, match=r"line 3: date '02/01/1970'.*--date-format dmy"):
        read(ambiguous, decimal=",")
    assert read(ambiguous, fields=fields, decimal=",", date_format="dmy")[0][1] == (1234, day)


def test_json_lines_are_checked_as_http_checks_them(read):
    lines = [
        '{"user_id": 7, "item_id": " a "}',
        '{"user_id": 7.5, "item_id": "a"}',
        '{"user_id": true, "item_id": "a"}',
        "",
        '{"user_id": "u", "item_id": "a", "weight": "3"}',
        '{"user_id": "u", "item_id": "a", "type": "ponder"}',
        '{"user_id": "u", "item_id": "a", "timestamp": [1]}',
        '{"user_id": "u", "item_id": ',
        '{"user_id": "u", "item_id": "a", "weight": 3, "timestamp": 1700000000000}',
    ]

    rows, bad = read("\n".join(lines), "rows.jsonl", ["user_id", "item_id", "weight", "timestamp"])

    assert rows == [("7", " a ", None, None), ("u", "a", 3, 1_700_000_000 * 10**6)]
    assert [line for line, _ in bad] == [2, 3, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "rows.csv", "is empty"),
        (gzip.compress(CLEAN.encode())[:-12], "rows.csv.gz", "cut short"),
        (b"PK\x03\x04....", "rows.xlsx", "save it as CSV"),
        (b"PAR1 and no more", "rows.parquet", "cannot be read"),
        ('[{"user_id": 1, "item_id": 2}, {"use', "rows.json", "array cannot be read"),
        ("user_id,item_id,Weight,WEIGHT\n1,2,3,4", "rows.csv", "--map weight=COLUMN"),
        ("user_id,item_id,date,time\n1,2,3,4", "rows.csv", "--map timestamp=COLUMN"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, content, name, cause):
    with pytest.raises(InvalidInput, match=f"{name}: .*{cause}"):
        read(content, name)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_regular_quoted_rows_are_read_the_same_by_polars_and_by_python(tmp_path, monkeypatch, separator):
    cells = ["x^", '""', '"a""b"', '""""', f'"a{separator} b"', " é ", "", '" a"', "#c", '"\\"', "NA", "\0"]
    rows = [separator.join(pair) for pair in itertools.product(cells, repeat=2)]
    (path := tmp_path / "rows.csv").write_text("\n".join([f"id{separator}name", *rows]))

    def read():
        (chunk,) = delimited.Delimited(path, "utf-8", Options(separator=separator), len).chunks()
        return chunk.lines.to_list(), {name: list(column) for name, column in chunk.cells.items()}

    with monkeypatch.context() as without_python:
        without_python.setattr(delimited, "_quoted_rows", None)
        by_polars = read()
    monkeypatch.setattr(delimited, "MOST_REGULAR_COLUMNS", 0)

    assert by_polars == read()
