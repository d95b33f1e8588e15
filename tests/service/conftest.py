import pytest

from foldin.settings import Settings
from tests.processes import machine
from tests.service.checks import KEYS
from tests.serving import serve, served, serving

__all__ = ["machine", "serve", "served"]


@pytest.fixture(scope="module")
def shared(new_database, tmp_path_factory):
    """One service for a module whose tests do not disturb each other."""
    settings = Settings(database_url=new_database(), data_dir=tmp_path_factory.mktemp("data"), threads=1)
    with serving(settings) as served:
        yield served


@pytest.fixture(scope="module")
def keyed(new_database, tmp_path_factory):
    """Like `shared`, with every key set. Its client sends the API key."""
    folder = tmp_path_factory.mktemp("data")
    settings = Settings(database_url=new_database(), data_dir=folder, threads=1, traits=["plan"], **KEYS)
    with serving(settings) as served:
        yield served
