"""Databases that released versions wrote, opened by this one."""

import gzip
import json
from pathlib import Path

import psycopg
import pytest

from foldin.errors import FoldinError
from foldin.settings import Settings
from foldin.store import connect, migrate
from tests.released.record import RETRIED, answers
from tests.serving import serving
from tests.store.writing import sql
from tests.waiting import wait_for

HERE = Path(__file__).parent
VERSIONS = sorted(path.name.removesuffix(".sql.gz") for path in HERE.glob("*.sql.gz"))
FACTS = ("items", "users", "aliases", "interactions")


def recorded(version, suffix):
    return gzip.decompress((HERE / f"{version}.{suffix}.gz").read_bytes()).decode()


def restored(new_database, version):
    url = new_database("template1")
    with psycopg.connect(url) as conn:
        conn.execute(recorded(version, "sql"))
    return url


def rows(engine, table):
    """Without `counts_as`, which is derived from the rest."""
    return [row for (row,) in sql(engine, f"SELECT to_jsonb(t) - 'counts_as' FROM foldin.{table} t")]


@pytest.mark.parametrize("version", VERSIONS)
def test_every_stored_fact_survives_the_migrations(new_database, version):
    engine = connect(restored(new_database, version))
    before = {table: rows(engine, table) for table in FACTS}

    migrate(engine)

    for table, old in before.items():
        assert old
        new = [{name: row[name] for name in old[0]} for row in rows(engine, table)]
        assert sorted(new, key=str) == sorted(old, key=str)
    engine.dispose()


@pytest.mark.parametrize("version", VERSIONS)
def test_it_serves_again_with_no_manual_step(new_database, version, tmp_path):
    expected, url = json.loads(recorded(version, "json")), restored(new_database, version)
    engine = connect(url)
    migrate(engine)
    engine.dispose()

    with serving(Settings(database_url=url, data_dir=tmp_path, threads=1), ready=False) as served:
        wait_for(lambda: "trained again after an upgrade" in served.get("/readyz").text, 280)
        assert served.get("/readyz").status_code == 503
        served.train()
        served.wait_until_ready()
        first = served.get("/recommend", params={"user_id": "visitor", "n": 5}).json()

        assert first["source"] == "model"
        assert {item["id"][0] for item in first["items"]} == {"b"}
        assert answers(served) == expected["answers"]
        assert served.store("/interactions", RETRIED) == {"accepted": 0, "duplicates": 1}
        assert {name: served.model()[name] for name in expected["counts"]} == expected["counts"]
        assert not {"a28", "a29", "b29"} & set(served.ranking(n=100))


def test_a_process_of_the_first_release_is_told_to_retry_elsewhere(new_database):
    engine = connect(restored(new_database, "0.1.0"))
    migrate(engine)

    with pytest.raises(FoldinError, match=r"not available.*upgrade this process"):
        sql(engine, "INSERT INTO foldin.changes SELECT 999, 1, now(), 0, 0, 0, 0, 0, 'items', ''")
    engine.dispose()


def test_an_empty_database_of_an_older_format_needs_no_training(engine, settings):
    sql(engine, "UPDATE foldin.changes SET format = format - 1")
    migrate(engine)

    with serving(settings) as served:
        assert served.model()["state"] == "idle"
