import pytest

from foldin.errors import Unavailable
from foldin.store import connect, consistent_view, transaction
from foldin.store.database import one, run, stream
from foldin.store.facts import items
from tests.store.writing import sql, write
from tests.waiting import wait_for


def test_an_abandoned_stream_leaves_the_next_transaction_of_its_connection_alone(database_url):
    engine = connect(database_url, connections=1)
    with transaction(engine) as conn:
        numbers = stream(conn, "SELECT generate_series(1, %(last)s::int)", 2, {"last": 5})
        assert next(numbers) == [(1,), (2,)]

    with transaction(engine) as conn:
        items.write_items(conn, [{"id": "a"}])
        numbers.close()

    assert write(engine, items.count_items) == 1
    engine.dispose()


def test_connections_that_died_in_the_pool_are_replaced_without_an_error(engine, database_url):
    with transaction(engine) as first, transaction(engine) as second:
        pids = [one(conn, "SELECT pg_backend_pid()") for conn in (first, second)]
    other = connect(database_url)
    sql(other, "SELECT pg_terminate_backend(pid, 60000) FROM unnest(%(pids)s::int[]) pid", pids=pids)
    other.dispose()

    with consistent_view(engine) as conn:
        assert one(conn, "SHOW transaction_isolation") == "repeatable read"
    with transaction(engine) as conn:
        assert one(conn, "SHOW transaction_isolation") == "read committed"


def test_a_transaction_that_postgres_ends_for_its_silence_is_unavailable(engine):
    def fall_silent(conn):
        pid = one(conn, "SELECT pg_backend_pid()")
        run(conn, "SET LOCAL idle_in_transaction_session_timeout = '1ms'")
        wait_for(lambda: not sql(engine, "SELECT 1 FROM pg_stat_activity WHERE pid = %(pid)s", pid=pid))
        run(conn, "SELECT 1")

    with pytest.raises(Unavailable):
        write(engine, fall_silent)
