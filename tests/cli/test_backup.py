import os
import shlex
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from threading import Event
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from foldin.errors import Unavailable
from foldin.postgres import binaries, embedded
from foldin.store import connect, migration
from foldin.store.database import table_names
from foldin.store.facts import items
from foldin.store.placements.served import add_partition
from tests.released.test_upgrade import restored
from tests.shop import shop_interactions, shop_items
from tests.store.writing import record, sql, write
from tests.waiting import wait_for

# Text that looks like the syntax of a dump.
AWKWARD = ["\\.", "SET x = 1;", "COPY a FROM stdin;\n\\.\n", "tab\t50% 'é'"]


def contents(url):
    engine = connect(url)
    tables = write(engine, table_names)
    rows = {table: sorted(sql(engine, f"SELECT t::text FROM foldin.{table} t")) for table in tables}
    engine.dispose()
    return rows


def pg_dump(url, path, *options):
    subprocess.run([binaries.find_client("pg_dump", 15), "-Fc", "-f", path, *options, url], check=True)


@pytest.fixture
def dump(foldin, engine, database_url, tmp_path):
    """A backup of the test's database."""
    write(engine, items.write_items, shop_items())
    write(engine, items.write_items, [{"id": str(k), "text": text} for k, text in enumerate(AWKWARD)])
    record(engine, shop_interactions(users=400))
    write(engine, add_partition, date(2025, 6, 1))
    assert foldin("backup", "shop.dump", "--database-url", database_url)[0] == 0
    return tmp_path / "shop.dump"


def test_a_backup_moves_everything_into_a_new_data_folder_and_out_again(foldin, dump, database_url, tmp_path):
    with embedded(tmp_path / "new") as url:
        code, printed = foldin("restore", dump, "--data-dir", "new")
        assert (code, printed) == (0, f"Restored 64 items and 4,800 interactions to {tmp_path / 'new'}.\n")
        assert contents(url) == contents(database_url)
        assert foldin("backup", "again.dump", "--data-dir", "new")[0] == 0

    assert stat.S_IMODE((tmp_path / "again.dump").stat().st_mode) == 0o600
    assert foldin("restore", "again.dump", "--force", "--database-url", database_url)[0] == 0


def test_a_restore_over_data_needs_force_and_leaves_the_shops_own_tables(foldin, dump, engine, database_url):
    saved = contents(database_url)
    write(engine, items.write_items, [{"id": "later"}])
    sql(engine, "CREATE TABLE public.users AS SELECT 1")

    code, printed = foldin("restore", dump, "--database-url", database_url)
    assert (code, write(engine, items.count_items)) == (2, 65)
    assert "--force" in printed

    assert foldin("restore", dump, "--force", "--database-url", database_url)[0] == 0
    assert contents(database_url) == saved
    assert sql(engine, "SELECT * FROM public.users") == [(1,)]


def test_a_role_that_only_owns_an_empty_schema_restores_without_force(foldin, dump, new_database):
    url, role = new_database("template0"), f"role_{uuid4().hex}"
    with psycopg.connect(url) as conn:
        conn.execute(f"CREATE ROLE {role} LOGIN; CREATE SCHEMA foldin AUTHORIZATION {role}")
    url = make_conninfo(url, user=role)
    assert foldin("migrate", "--database-url", url)[0] == 0

    assert foldin("restore", dump, "--database-url", url)[0] == 0
    assert len(contents(url)["items"]) == 64


def cut_short(dump, engine, url):
    dump.write_bytes(dump.read_bytes()[: dump.stat().st_size - 5_000])


def not_a_dump(dump, engine, url):
    dump.write_text("user_id,item_id\n")


def of_another_program(dump, engine, url):
    sql(engine, "CREATE TABLE public.other AS SELECT 1")
    pg_dump(url, dump, "--schema=public")


def of_a_newer_foldin(dump, engine, url):
    sql(engine, "UPDATE foldin.alembic_version SET version_num = '9999'")
    pg_dump(url, dump)


def under_the_shops_view(dump, engine, url):
    sql(engine, "CREATE VIEW public.sales AS SELECT item_id FROM foldin.interactions")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (cut_short, "cannot be read"),
        (not_a_dump, "was not written by"),
        (of_another_program, "holds nothing of foldin's"),
        (of_a_newer_foldin, "upgrade foldin"),
        (under_the_shops_view, "view sales depends"),
    ],
)
def test_a_restore_that_fails_changes_nothing(foldin, dump, engine, database_url, spoil, message):
    spoil(dump, engine, database_url)
    write(engine, items.write_items, [{"id": "later"}])
    before = contents(database_url)

    code, printed = foldin("restore", dump, "--force", "--database-url", database_url)

    assert (code, contents(database_url)) == (2, before)
    assert message in printed


@pytest.mark.parametrize("made_by", ["its manual's pg_dump", "foldin backup"])
def test_a_dump_of_the_first_release_is_restored_and_migrated(
    foldin, new_database, engine, database_url, made_by
):
    old = restored(new_database, "0.1.0")
    if made_by == "foldin backup":
        assert foldin("backup", "old.dump", "--database-url", old)[0] == 0
    else:
        pg_dump(old, "old.dump", "--schema=foldin")
    original = contents(old)
    assert original["alembic_version"] == [("(0001)",)], "a backup does not migrate"

    assert foldin("restore", "old.dump", "--database-url", database_url)[0] == 0

    assert write(engine, migration.stored_revision) == migration.latest_revision()
    assert len(contents(database_url)["interactions"]) == len(original["interactions"])


def test_a_restore_gets_past_writers_that_never_pause(foldin, dump, engine, database_url):
    done, written = Event(), []

    def keep_writing():
        while not done.is_set():
            with suppress(Unavailable):
                written.append(record(engine, [{"user_id": "busy", "item_id": "a1"}]))

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(keep_writing) for _ in range(2)]
        wait_for(lambda: written)
        code, printed = foldin("restore", dump, "--force", "--database-url", database_url)
        done.set()

    assert (code, [writer.result() for writer in writers]) == (0, [None, None])
    assert "4,800 interactions" in printed


def test_a_backup_that_fails_keeps_the_last_one_and_shows_no_password(
    foldin, dump, database_url, monkeypatch
):
    earlier, program = dump.read_bytes(), dump.with_name("pg_dump")
    program.write_text(
        '#!/bin/sh\necho "$@" > arguments; echo "$PGPASSWORD" > password; echo broken >&2; exit 1'
    )
    program.chmod(0o700)
    monkeypatch.setattr("foldin.postgres.dumps.find_client", lambda *_: program)

    code, printed = foldin(
        "backup", dump, "--database-url", make_conninfo(database_url, password="tr0ub4dor")
    )

    assert (code, printed, dump.read_bytes()) == (2, "foldin: no backup was written: broken\n", earlier)
    assert "tr0ub4dor" not in dump.with_name("arguments").read_text()
    assert dump.with_name("password").read_text() == "tr0ub4dor\n"
    assert sorted(os.listdir()) == ["arguments", "password", "pg_dump", "shop.dump"]


def test_the_oldest_pg_dump_that_can_read_the_server_is_chosen(monkeypatch, tmp_path):
    for major in (14, 18, 16):
        (tmp_path / str(major)).mkdir()
        program = tmp_path / str(major) / "pg_dump"
        program.write_text(f"#!/bin/sh\necho {shlex.quote(f'pg_dump (PostgreSQL) {major}.1')}")
        program.chmod(0o700)
    monkeypatch.setattr(binaries, "_installed", lambda program: tmp_path.iterdir())
    monkeypatch.setattr(binaries, "download_folder", lambda: tmp_path)
    monkeypatch.setattr(binaries, "_downloaded", lambda major: tmp_path / f"downloaded {major}")

    chosen = [binaries.find_client("pg_dump", server).parent.name for server in (14, 15, 18, 19)]

    assert chosen == ["14", "16", "18", "downloaded 19"]
