import json
import os
import signal
import subprocess
import sys

import polars as pl
import pytest
from typer.testing import CliRunner

from foldin.cli import app
from foldin.errors import InvalidInput


@pytest.fixture
def foldin(settings):
    def run(*arguments):
        where = {"FOLDIN_DATABASE_URL": settings.database_url, "FOLDIN_DATA_DIR": str(settings.data_dir)}
        return CliRunner().invoke(app, list(map(str, arguments)), env=where)

    handler, interval = signal.getsignal(signal.SIGTERM), sys.getswitchinterval()
    yield run
    signal.signal(signal.SIGTERM, handler)
    sys.setswitchinterval(interval)


def test_import_prints_the_roles_and_the_counts(foldin, shop):
    orders = shop.file("Buyer,Code,Quantity\n17850.0,007,2\n,007,1\n")
    flags = ["--map", "user_id=buyer,item_id=code", "--map", "weight=Quantity"]

    refused = foldin("import", "interactions", orders, *flags, "--json")
    done = foldin("import", "interactions", orders, *flags, "--skip-bad-rows")

    assert refused.exit_code != 0
    assert json.loads(refused.stdout)["bad_rows"] == [
        {"file": str(orders), "line": 3, "cause": "Buyer is blank"}
    ]
    assert "  Quantity  quantity\n" in done.stdout
    assert "line 3: Buyer is blank\nThis is import 1, into test_" in done.stdout
    assert done.stdout.endswith("--import 1\nRead 2 rows: 1 interaction stored, 0 already there.\n")
    assert json.loads(foldin("export", "interactions", "-", "--format", "jsonl").stdout)["user_id"] == "17850"


def test_exported_recommendations_obey_n_and_the_filter(foldin, shop):
    shop.load("items", "id,price\na,1\nb,2\nc,3\nd,90\n")
    shop.load("interactions", "user_id,item_id\nann,a\nbo,a\nbo,b\nbo,d\ncy,d\n")
    path = shop.folder / "weekly.csv"

    result = foldin(
        "export", "recommendations", path, "-n", 1, "--filter", '{"price": {"$lt": 50}}', "--json"
    )

    assert json.loads(result.stdout)["rows"] == 3
    assert pl.read_csv(path)["user_id", "item_id"].rows() == [("ann", "b"), ("bo", "c"), ("cy", "a")]


def test_exported_best_sellers_count_the_window_and_type(foldin, shop):
    rows = "ann,a,purchase,2025-01-01\nbo,a,purchase,2025-01-01\nann,b,purchase,2025-03-01\n"
    shop.load(
        "interactions", f"user_id,item_id,type,date\n{rows}ann,c,view,2025-03-01\nbo,c,view,2025-03-01\n"
    )

    def best(*flags):
        return json.loads(foldin("export", "popular", "-", "--format", "jsonl", "-n", 1, *flags).stdout)[
            "item_id"
        ]

    assert [best("--days", 7), best("--days", 7, "--type", "purchase")] == ["c", "b"]
    assert best("--days", 90, "--type", "purchase") == "a"


def test_the_summary_says_what_became_of_the_items(foldin, shop):
    shop.load("items", "id,price\na,1\nb,2\nc,3\n")

    result = foldin("import", "items", shop.file("id,price\na,1\nb,5\nd,4\n"), "--replace")

    assert result.stdout.endswith("2 items stored (1 new, 1 changed), 1 already there, 1 deleted.\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("import items FILE --map id", "FIELD=COLUMN"),
        ("import items FILE --map id=code", "names no column"),
        ("import items FILE --encoding klingon", "is not known"),
        ("import items FILE --date-format soon", "dmy, mdy"),
        ("import users FILE --replace", "not for users"),
        ("import interactions FILE --map colour=id", "fields are user_id"),
        ("export items out.xlsx", "end the name in"),
        ("export items nowhere/out.csv", "no folder"),
        ("export items out.csv -n 3", "for recommendations, similar"),
        ("export similar out.csv --days 3", "for popular, trending, not for similar"),
        ("export recommendations out.csv --placement mail --exact", "cannot go with --placement"),
        ("import items FILE --keep-ids --trim-ids", "contradict"),
        ("export similar out.csv --filter brand", "must be JSON"),
    ],
)
def test_a_mistaken_flag_is_named(foldin, shop, arguments, cause):
    error = foldin(*arguments.replace("FILE", str(shop.file("id\n1\n"))).split()).exception

    assert isinstance(error, InvalidInput)
    assert cause in str(error)


def test_a_pipe_is_imported_without_numba(shop, database_url):
    script = (
        "import sys; from foldin.cli import app; app(standalone_mode=False); "
        "assert 'numba' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "import", "users", "-", "--database-url", database_url]

    subprocess.run(
        command, input="id,city\n1,Málaga\n".encode(), check=True, env=os.environ | {"LC_ALL": "C"}
    )

    assert shop.stored("users") == [{"id": "1", "features": {"city": "Málaga"}}]
