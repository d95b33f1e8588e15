"""Any number of commands share one cluster: it runs for exactly as long as one of them uses it."""

import fcntl
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from foldin.errors import FoldinError
from foldin.postgres.cluster import POLL_SECONDS, Cluster
from foldin.system.locks import try_lock

WATCH_SECONDS = 0.5
JANITOR_SECONDS = 5


@contextmanager
def embedded(data_dir: Path) -> Iterator[str]:
    """Yield the URL of the database in `data_dir`. Postgres is started again if it dies meanwhile."""
    cluster = Cluster(data_dir)
    try:
        cluster.prepare()
        users = (cluster.folder / "users.lock").open("ab")
    except OSError as error:
        raise FoldinError(
            f"cannot keep data in {data_dir}: {error.strerror}; pass another --data-dir"
        ) from error
    leaving = threading.Event()
    watcher = threading.Thread(target=_watch, args=(cluster, leaving), daemon=True)
    with users:
        # Every command shares this lock. Only one that can hold it alone may stop the server.
        fcntl.flock(users, fcntl.LOCK_SH)
        try:
            url = _keep_running(cluster)
            watcher.start()
            yield url
        finally:
            leaving.set()
            if watcher.is_alive():
                watcher.join()
            with suppress(FileNotFoundError):  # the folder has been removed
                _leave(cluster, users)


def _leave(cluster: Cluster, users: IO[bytes]) -> None:
    """If nobody else uses the cluster, return only when nothing of it is running."""
    fcntl.flock(users, fcntl.LOCK_UN)
    if not try_lock(users):
        # Either others still use it, or the janitor is stopping it and this waits for that.
        fcntl.flock(users, fcntl.LOCK_SH)
        fcntl.flock(users, fcntl.LOCK_UN)
        if not try_lock(users):
            return
    cluster.stop()
    fcntl.flock(users, fcntl.LOCK_UN)
    # The janitor now ends too, unless another command has just joined.
    deadline = time.monotonic() + JANITOR_SECONDS
    with (cluster.folder / "janitor.lock").open("ab") as janitor:
        while not try_lock(janitor) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)


def _keep_running(cluster: Cluster) -> str:
    with (cluster.folder / "janitor.lock").open("ab") as lock:
        if try_lock(lock):
            janitor = subprocess.Popen(
                [sys.executable, "-P", "-m", "foldin.postgres.janitor", cluster.folder.parent],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            threading.Thread(target=janitor.wait, daemon=True).start()
    cluster.start()
    return cluster.url()


def _watch(cluster: Cluster, leaving: threading.Event) -> None:
    failing = False
    while not leaving.wait(WATCH_SECONDS):
        try:
            _keep_running(cluster)
        except (FoldinError, OSError) as error:
            if not failing:
                print(f"Trying again until Postgres is back: {error}", file=sys.stderr)
            failing = True
        else:
            failing = False
