"""One Postgres cluster in a private folder: create it, start it, stop it."""

import hashlib
import os
import pwd
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil

from foldin.errors import FoldinError, Unavailable
from foldin.postgres.binaries import find_binaries, run_as
from foldin.system.locks import exclusively, try_lock

# Postgres refuses to run as root. No account has this id, so no other process can reach the server's.
SERVER_USER = 65533
# A socket's whole path must fit in 104 bytes on macOS; libpq and SQLAlchemy split hosts at "," and ":".
USABLE_SOCKET_FOLDER = re.compile(r"[\w/.-]{1,88}", re.ASCII)
LOG_BYTES = 10_000_000
STOP_SECONDS = 30
POLL_SECONDS = 0.01

# The socket lies in the cluster's own folder, which only its owner can enter.
OPTIONS = ("-h", "", "-k", ".", "-p", "5432", "-c", "unix_socket_permissions=0700")
CONFIGURATION = """
max_connections = 200
shared_buffers = 256MB
work_mem = 32MB
maintenance_work_mem = 256MB
max_wal_size = 1GB
timezone = 'UTC'
# The other cores belong to the trainer and the API.
max_parallel_workers_per_gather = 0
jit = off
# Statements and error details hold users' data, which a deletion could not erase from a log.
log_min_error_statement = panic
log_error_verbosity = terse
log_checkpoints = off
"""


class Cluster:
    def __init__(self, data_dir: Path) -> None:
        self.folder = data_dir.expanduser().resolve() / "postgres"
        self.files = self.folder / "cluster"
        self.log = self.folder / "server.log"

    def prepare(self) -> None:
        """Make the folders. Those that exist already keep their permissions."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def url(self) -> str:
        """The URL stays the same for as long as the cluster stays in its folder."""
        return f"postgresql://foldin@/foldin?host={quote(str(self._socket_folder()))}&port=5432"

    def postmaster(self) -> psutil.Process | None:
        """The server's main process, if it is running."""
        with suppress(IndexError, ValueError, psutil.Error), (self.folder / "server.lock").open("ab") as lock:
            if not try_lock(lock):
                process = psutil.Process(int(self._pid_file()[0]))
                if process.name() == "postgres" and process.status() != psutil.STATUS_ZOMBIE:
                    return process
        return None

    def start(self) -> None:
        """Return when the server takes connections, having created or started it if need be."""
        with exclusively(self.folder / "control.lock"):
            if not self.files.exists():
                self._create()
            deadline = time.monotonic() + STOP_SECONDS
            while not (self.postmaster() and self._pid_file()[7:] == ["ready"]):
                # Every server process inherits this lock, so it is free only when all have ended.
                with (self.folder / "server.lock").open("ab") as lock:
                    server = self._launch(lock.fileno()) if try_lock(lock) else None
                while server and server.poll() is None and self._pid_file()[7:] != ["ready"]:
                    time.sleep(POLL_SECONDS)
                if not server:
                    if time.monotonic() > deadline and not self.postmaster():
                        raise Unavailable(
                            f"a process of an earlier Postgres still holds {self.files}; end it"
                        )
                    time.sleep(POLL_SECONDS)
                elif server.returncode not in (None, -signal.SIGKILL):
                    cause = "\n".join(self.log.read_text(errors="replace").splitlines()[-4:])
                    raise FoldinError(f"Postgres did not start. {self.log} ends with:\n{cause}")

    def stop(self) -> None:
        """Shut down cleanly or, if that takes too long, in a way that the next start recovers from."""
        with exclusively(self.folder / "control.lock"), (self.folder / "server.lock").open("ab") as lock:
            deadline = time.monotonic() + STOP_SECONDS
            while not try_lock(lock) and (late := time.monotonic() - deadline) < STOP_SECONDS:
                if postmaster := self.postmaster():
                    with suppress(psutil.NoSuchProcess):
                        postmaster.send_signal(signal.SIGINT if late < 0 else signal.SIGQUIT)
                time.sleep(POLL_SECONDS)

    def _pid_file(self) -> list[str]:
        """The lines of postmaster.pid. The first is the server's pid, and the eighth is its state."""
        try:
            text = (self.files / "postmaster.pid").read_text(errors="replace")
        except FileNotFoundError:
            return []
        return [line.strip() for line in text.splitlines()]

    def _create(self) -> None:
        """Build the cluster under another name, so that an interrupted attempt is never taken for one."""
        for leftover in self.folder.glob("new-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        draft = self.folder / f"new-{os.getpid()}"
        draft.mkdir(mode=0o700)
        # Unlike the server, initdb insists on an account with a name.
        user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
        if user is not None:
            _change_owner(draft, user)
        binaries = find_binaries(None, user)
        with _path_for_user(draft, user) as (path, handle):
            initdb = ["initdb", "-D", path, "-U", "foldin", "-E", "UTF8", "--locale=C", "--auth=trust"]
            create = ["postgres", "--single", "-D", path, "-c", "exit_on_error=on", "postgres"]
            for (program, *arguments), script in ((initdb, ""), (create, "CREATE DATABASE foldin\n")):
                step = subprocess.run(
                    [binaries / program, *arguments],
                    input=script,
                    capture_output=True,
                    text=True,
                    pass_fds=[handle],
                    **run_as(user),
                )
                if step.returncode:
                    raise FoldinError(f"cannot create a database in {self.folder}: {step.stderr.strip()}")
        with (draft / "postgresql.conf").open("a") as configuration:
            configuration.write(CONFIGURATION)
        if user is not None:
            _change_owner(draft, SERVER_USER)
        draft.rename(self.files)

    def _launch(self, lock: int) -> subprocess.Popen[bytes]:
        user = None
        if os.geteuid() == 0:
            if self.files.stat().st_uid == 0:  # root has copied or unpacked the folder
                _change_owner(self.files, SERVER_USER)
            user = self.files.stat().st_uid
        binaries = find_binaries(int((self.files / "PG_VERSION").read_text()), user)
        # These name a dead server's pid, which may be a zombie's or some other program's by now.
        for stale in ("postmaster.pid", ".s.PGSQL.5432.lock"):
            (self.files / stale).unlink(missing_ok=True)
        if self.log.exists() and self.log.stat().st_size > LOG_BYTES:
            self.log.replace(self.log.with_suffix(".old"))
        with _path_for_user(self.files, user) as (path, handle), self.log.open("ab") as log:
            server = subprocess.Popen(
                [binaries / "postgres", "-D", path, *OPTIONS],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[handle, lock],
                start_new_session=True,  # Ctrl-C must not stop it under another command
                **run_as(user),
            )
        threading.Thread(target=server.wait, daemon=True).start()
        return server

    def _socket_folder(self) -> Path:
        if USABLE_SOCKET_FOLDER.fullmatch(str(self.files)):
            return self.files
        links = Path(f"/tmp/foldin-{os.geteuid()}")
        links.mkdir(mode=0o700, exist_ok=True)
        status = links.lstat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise FoldinError(f"{links} is not private to you; remove it, or use a shorter --data-dir")
        link = links / hashlib.sha256(bytes(self.files)).hexdigest()[:16]
        with suppress(FileExistsError):
            link.symlink_to(self.files)
        return link


@contextmanager
def _path_for_user(folder: Path, user: int | None) -> Iterator[tuple[str, int]]:
    """Yield a path to `folder` that works even if `user` cannot enter its parents, and its descriptor."""
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield (str(folder) if user is None else f"/proc/self/fd/{handle}"), handle
    finally:
        os.close(handle)


def _change_owner(folder: Path, user: int) -> None:
    """The folder itself is changed last, so its owner shows whether an earlier call finished."""
    for path in (*folder.rglob("*"), folder):
        os.chown(path, user, user, follow_symlinks=False)
