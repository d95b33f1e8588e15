from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from foldin.errors import FoldinError, InvalidInput, Unavailable
from foldin.store import connect, migrate, schema
from tests.store.writing import sql


def test_the_migrations_build_exactly_the_schema(engine):
    options = {"include_schemas": True, "version_table_schema": schema.SCHEMA, "compare_type": True}
    with engine.connect() as conn:
        conn.exec_driver_sql("SET search_path = public")  # or the role's own schema reflects as nameless
        conn.dialect.default_schema_name = "public"
        assert compare_metadata(MigrationContext.configure(conn, opts=options), schema.metadata) == []


def test_many_processes_may_migrate_at_once_beside_the_shops_own_tables(new_database):
    engine = connect(new_database("template1"))
    sql(engine, "CREATE TABLE users (name text)")

    with ThreadPoolExecutor(4) as pool:
        revisions = set(pool.map(migrate, [engine] * 4))

    assert {revision for (revision,) in sql(engine, "SELECT * FROM foldin.alembic_version")} == revisions
    engine.dispose()


def test_a_database_newer_than_the_code_is_refused(engine):
    sql(engine, "UPDATE foldin.alembic_version SET version_num = '9999'")

    with pytest.raises(FoldinError, match="newer than this foldin"):
        migrate(engine)


def test_a_bad_url_is_named_without_its_password(tmp_path):
    with pytest.raises(InvalidInput, match="URL is not valid") as refusal:
        connect("mysql://me:hunter2@db/shop")
    assert "hunter2" not in str(refusal.value)

    with pytest.raises(Unavailable):
        migrate(connect(f"postgresql:///shop?host={tmp_path}"))
