"""A process that stops the cluster when its last user has been killed and cannot do so itself."""

import sys
from pathlib import Path

from foldin.locks import exclusively
from foldin.postgres.cluster import Cluster

if __name__ == "__main__":
    cluster = Cluster(Path(sys.argv[1]))
    with exclusively(cluster.folder / "users.lock"):
        cluster.stop()
