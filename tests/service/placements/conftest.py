import re

import pytest

from foldin.settings import Settings
from tests.serving import serving
from tests.waiting import wait_for


@pytest.fixture(scope="package")
def replicas(new_database, tmp_path_factory):
    """Two services on one database. Items `i0` to `i39` are in falling order of popularity."""
    settings = Settings(database_url=new_database(), data_dir=tmp_path_factory.mktemp("data"), threads=1)
    with serving(settings) as one, serving(settings) as other:
        items = [{"id": f"i{k}", "attributes": {"price": k, "cost": k / 2}} for k in range(40)]
        one.store("/items", items)
        views = [{"user_id": f"fan{fan}", "item_id": f"i{k}"} for k in range(40) for fan in range(40 - k)]
        one.store("/interactions", views)
        views = [
            {"user_id": f"early{fan}", "item_id": f"i{k}"} for k in range(2) for fan in range(400 - 200 * k)
        ]
        one.store("/interactions", views)  # so many that no test's clicks displace the first two
        wait_for(lambda: other.ranking("/popular", n=2) == ["i0", "i1"])
        yield one, other


class Row:
    """A placement of one test's own, as seen through either replica."""

    def __init__(self, replicas, name):
        self.one, self.other = replicas
        self.name, self.path = name, f"/placements/{name}"

    def put(self, ranking="popular", **keys):
        """Save it through one replica, and wait until the other has it in force."""
        saved = self.one.put(self.path, json={"ranking": ranking} | keys)
        assert saved.is_success, saved.text
        registry, version = self.other.service.placements._registry, saved.json()["version"]
        wait_for(
            lambda: self.name in registry.by_name and registry.by_name[self.name].saved.version == version
        )
        return saved.json()

    def answer(self, replica=None, **request):
        return (replica or self.one).store(f"{self.path}/ranking", request)

    def ids(self, replica=None, route="ranking", **request):
        return (replica or self.one).ranking(f"{self.path}/{route}", **request)

    def report(self, **query):
        return self.one.get(f"{self.path}/report", params=query).raise_for_status().json()


@pytest.fixture
def row(replicas, request):
    yield (row := Row(replicas, re.sub(r"\W", "-", request.node.name)[-60:].strip("-_")))
    row.one.delete(row.path)
