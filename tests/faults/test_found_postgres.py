"""Postgres as other people run it: with standbys, timeouts, publications and a clock that can be wrong."""

import json
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from foldin.errors import InvalidInput
from foldin.postgres.cluster import Cluster
from foldin.store import connect, log, migrate, training, transaction
from foldin.store.database import driver, one, parse_url
from foldin.store.facts import items, users
from foldin.store.placements.served import add_partition
from foldin.trainer.daemon import housekeeping
from tests.released.test_upgrade import restored
from tests.shop import shop_interactions
from tests.store.writing import record, sql, write
from tests.trainer.daemon.trainers import open_shop, status, train, trainer_running
from tests.waiting import wait_for

CLICK = {"user_id": "newcomer", "item_id": "a1"}


def configure(engine, **defaults):
    """Change the defaults of the database's new sessions."""
    ((name,),) = sql(engine, "SELECT current_database()")
    for setting, value in defaults.items():
        sql(engine, f"ALTER DATABASE {name} SET {setting} = {value}")
    engine.dispose()


def test_a_writer_that_freezes_while_it_sends_a_statement_loses_the_logs_lock(engine):
    with engine.connect() as frozen:
        log.hold(frozen)
        pid = one(frozen, "SELECT pg_backend_pid()")
        # This sends what the socket takes at once, and nothing sends the rest.
        driver(frozen).pgconn.send_query_params(b"SELECT $1::bytea", [bytes(2**26)], param_formats=[1])
        query = "SELECT state, wait_event FROM pg_stat_activity WHERE pid = %(pid)s"
        wait_for(lambda: sql(engine, query, pid=pid) == [("active", "ClientRead")])

        record(engine, [CLICK])

        frozen.invalidate()
    assert status(engine).totals.stored == 1


def test_writes_resume_after_the_address_has_led_to_a_standby(new_cluster, serve, foldin, tmp_path):
    primary, standby, address = new_cluster(), Cluster(tmp_path / "standby"), tmp_path / "address"
    engine = connect(primary.url())
    migrate(engine)
    write(engine, items.write_items, [{"id": "a1"}])
    primary.stop()
    shutil.copytree(primary.folder, standby.folder)
    (standby.files / "standby.signal").touch()
    hosts = {cluster: conninfo_to_dict(cluster.url())["host"] for cluster in (standby, primary)}

    def point_at(cluster):
        address.unlink(missing_ok=True)
        address.symlink_to(hosts[cluster])

    primary.start()
    standby.start()
    try:
        point_at(standby)
        served = serve(database_url=make_conninfo(primary.url(), host=str(address)))
        refusal = served.post("/interactions", json=CLICK)
        assert refusal.status_code == 503
        assert "during recovery" in refusal.text or "read-only" in refusal.text
        point_at(primary)
        wait_for(lambda: served.post("/interactions", json=CLICK).is_success, 30)

        assert foldin("export", "items", "items.jsonl", "--database-url", standby.url())[0] == 0
        assert json.loads((tmp_path / "items.jsonl").read_text())["id"] == "a1"
        assert foldin("backup", "dump", "--database-url", standby.url())[0] == 0
        both = make_conninfo(primary.url(), host=",".join(hosts.values()))
        assert foldin("retrain", "--database-url", both)[0] == 0
    finally:
        standby.stop()
        engine.dispose()


VANISHING = """
import pathlib, subprocess, sys, time
from foldin.errors import Unavailable
from foldin.postgres import cluster
from foldin.store import connect, transaction
from foldin.store.database import run

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
cluster.OPTIONS = ("-h", "127.0.0.1", "-k", ".", "-p", "5432")
server = cluster.Cluster(pathlib.Path(sys.argv[1]))
server.prepare(), server.start()
try:
    with transaction(connect("postgresql://foldin@127.0.0.1/foldin")) as conn:
        rules = "table ip gone { chain in { type filter hook input priority 0; policy drop; }; }"
        subprocess.run(["nft", "-f", "-"], input=rules.encode(), check=True)
        began = time.monotonic()
        run(conn, "SELECT 1")
except Unavailable:
    print(time.monotonic() - began)
finally:
    server.stop()
"""


@pytest.mark.long
def test_a_host_that_vanishes_with_data_unacknowledged_is_noticed(tmp_path):
    """It runs in a network namespace of its own. Left to TCP, noticing takes a quarter of an hour."""
    if subprocess.run("unshare --net nft list tables", shell=True, capture_output=True).returncode:
        pytest.skip("needs nft and the right to make a network namespace")

    command = ["unshare", "--net", sys.executable, "-c", VANISHING, tmp_path]
    seconds = float(subprocess.check_output(command, timeout=120))

    print(f"\nnoticed after {seconds:.1f} s")
    assert seconds < 60


def test_every_table_has_a_replica_identity(engine):
    write(engine, add_partition, datetime.now(UTC).date())
    tables = sql(
        engine,
        """SELECT relname, relreplident = 'f' OR pg_get_replica_identity_index(oid) IS NOT NULL
           FROM pg_class WHERE relnamespace = 'foldin'::regnamespace AND relkind = 'r'""",
    )

    assert ("interactions", True) in tables
    assert [name for name, has_identity in tables if not has_identity] == []


def test_upgrading_erasing_and_pruning_work_under_a_publication(new_database, settings, monkeypatch):
    monkeypatch.setattr(housekeeping, "LOG_GRACE_SECONDS", 0)
    settings = settings.model_copy(update={"database_url": restored(new_database, "0.1.0")})
    engine = connect(settings.database_url)
    sql(engine, "CREATE PUBLICATION everything FOR ALL TABLES")

    migrate(engine)
    record(engine, [CLICK])
    write(engine, users.delete_user, "newcomer")
    after = train(engine, settings)

    assert sql(engine, "SELECT 1 FROM foldin.interactions WHERE user_id = 'newcomer'") == []
    assert (sql(engine, "SELECT min(seq) FROM foldin.changes"), after.error) == ([(after.built.seq,)], None)
    engine.dispose()


def test_a_build_outlasts_the_servers_timeouts(engine, settings):
    first, paused = open_shop(engine, settings), []
    sql(engine, "ALTER TABLE foldin.generations ADD slow text")
    sql(engine, "ALTER TABLE foldin.generations ALTER slow SET DEFAULT pg_sleep(0.7)::text")
    configure(engine, statement_timeout=500, idle_in_transaction_session_timeout=500, lock_timeout=1)

    def pause_in_the_transaction(stage, done, total):
        if stage == "reading items":
            paused.append(time.sleep(0.7))

    after = train(engine, settings, from_scratch=True, progress=pause_in_the_transaction)

    assert (after.previous, after.error, len(paused)) == (first.generation, None, 1)


@pytest.mark.parametrize(("server", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_a_commit_is_at_least_as_durable_as_by_default(engine, server, used):
    configure(engine, synchronous_commit=server)

    with transaction(engine) as conn:
        assert one(conn, "SHOW synchronous_commit") == used
        conn.commit()
        assert one(conn, "SHOW synchronous_commit") == server, "a pooler's other clients are not affected"


def test_dates_and_numbers_are_read_rightly_whatever_the_server_prints(engine, serve, foldin, database_url):
    configure(engine, DateStyle="'German'", TimeZone="'Asia/Kathmandu'", extra_float_digits=-10)
    served = serve().open_shop()
    sent = CLICK | {"timestamp": "2024-02-03T04:05:06Z", "weight": 1.23456789}

    served.store("/interactions", sent)
    code, printed = foldin("status", "--json", "--database-url", database_url)

    assert served.get("/users/newcomer/interactions").json()["interactions"] == [sent]
    assert code == 0
    assert datetime.fromisoformat(json.loads(printed)["trained_at"]) <= datetime.now(UTC)
    assert abs(status(engine).now - time.time()) < 300


def test_all_is_well_again_after_the_clock_has_been_a_year_ahead(engine, settings):
    """These functions come before Postgres's own on the search path, and so stand in for its clock."""
    sql(engine, "CREATE TABLE public.error AS SELECT interval '0' AS ahead")
    for clock in ("clock_timestamp", "now"):
        body = f"SELECT pg_catalog.{clock}() + ahead FROM public.error"
        sql(engine, f"CREATE FUNCTION public.{clock}() RETURNS timestamptz LANGUAGE sql AS $$ {body} $$")
    configure(engine, search_path="public, pg_catalog")
    settings = settings.model_copy(update={"retention_days": 30})
    record(engine, shop_interactions())

    sql(engine, "UPDATE public.error SET ahead = interval '1 year'")
    during = train(engine, settings)
    write(engine, training.take_lease)  # a leader that dies before the clock is put right
    sql(engine, "UPDATE public.error SET ahead = interval '0'")
    record(engine, [CLICK])
    write(engine, users.delete_user, "ua1")

    assert during.built.at > time.time() + 300 * 86_400
    assert during.totals.stored == 480, "nothing has expired"
    assert sql(engine, "SELECT 1 FROM foldin.interactions WHERE happened_at > now() + interval '1 day'") == []
    with trainer_running(engine, settings):
        wait_for(lambda: status(engine).built.totals.erasures == 1)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+psycopg2://me@db/shop?sslmode=require",
        "postgresql+asyncpg://me@db/shop?sslmode=require&pgbouncer=true",
        "postgres://me@db/shop?pgbouncer=true&sslmode=require",
    ],
)
def test_a_url_written_for_another_driver_works(url):
    assert parse_url(url) == {"user": "me", "host": "db", "dbname": "shop", "sslmode": "require"}


def test_an_unknown_parameter_of_the_url_is_named_unless_it_may_be_part_of_the_password():
    with pytest.raises(InvalidInput, match="the parameter connection_limit"):
        parse_url("postgresql://me:secret@db/shop?pgbouncer=true&connection_limit=1")
    with pytest.raises(InvalidInput, match="is not valid"):
        parse_url("postgresql://me:5/e?cret=s@db/shop")
