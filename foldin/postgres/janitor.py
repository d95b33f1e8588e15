"""A process that stops the cluster when its last user has been killed and cannot do so itself."""

import sys
from pathlib import Path

from foldin.postgres.cluster import Cluster
from foldin.system.locks import exclusively

if __name__ == "__main__":
    cluster = Cluster(Path(sys.argv[1]))
    with exclusively(cluster.folder / "users.lock"):
        cluster.stop()
