"""One real Postgres for the run, and for each test a database cloned from a migrated template."""

import shutil
import tempfile
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
from hypothesis import settings as hypothesis_settings
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from foldin.postgres import embedded
from foldin.settings import Settings
from foldin.store import connect, migrate

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cluster_url():
    folder = Path(tempfile.mkdtemp(prefix="foldin-tests-"))
    with embedded(folder) as url:
        engine = connect(url)
        migrate(engine)
        engine.dispose()
        yield url
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def new_database(cluster_url):
    """Makes a migrated database, or a blank one, and returns its URL."""
    with psycopg.connect(cluster_url, dbname="postgres", autocommit=True) as admin:
        # Tests that kill Postgres start their own, so this one need not wait for the disk.
        admin.execute("ALTER SYSTEM SET fsync = off")
        admin.execute("SELECT pg_reload_conf()")

        def create(template="foldin"):
            name = f"test_{uuid4().hex}"
            admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
            return make_conninfo(cluster_url, dbname=name)

        yield create


@pytest.fixture
def database_url(new_database, cluster_url):
    url = new_database()
    yield url
    # At once, because files that have reached the disk take far longer to delete.
    with psycopg.connect(cluster_url, dbname="postgres", autocommit=True) as admin:
        admin.execute(f"DROP DATABASE {conninfo_to_dict(url)['dbname']} WITH (FORCE)")


@pytest.fixture
def engine(database_url):
    engine = connect(database_url)
    yield engine
    engine.dispose()


@pytest.fixture
def settings(database_url, tmp_path):
    return Settings(database_url=database_url, data_dir=tmp_path, threads=1)
