import pytest

from foldin.postgres.cluster import Cluster
from tests.processes import foldin, machine
from tests.serving import serve, served

__all__ = ["foldin", "machine", "serve", "served"]


@pytest.fixture
def new_cluster(tmp_path):
    """Makes a running Postgres that nothing restarts, so that a test can keep it down."""
    clusters = []

    def create():
        cluster = Cluster(tmp_path / f"cluster-{len(clusters)}")
        clusters.append(cluster)
        cluster.prepare()
        cluster.start()
        return cluster

    yield create
    for cluster in clusters:
        cluster.stop()
