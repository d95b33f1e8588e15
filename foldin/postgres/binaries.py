"""Where the Postgres programs come from: the system, or else conda-forge."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from foldin.errors import FoldinError
from foldin.system.locks import exclusively

OLDEST_MAJOR = 15
DOWNLOADED_MAJOR = 17
# Debian, Red Hat and Homebrew keep the server's programs off the PATH.
SYSTEM_FOLDERS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql@*/bin")


def run_as(user: int | None) -> dict[str, Any]:
    """Arguments for `subprocess` that run a Postgres program as `user`, or as ourselves for None."""
    # Variables such as PGDATA and PGPORT describe some other server, so they are left out.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    identity = {} if user is None else {"user": user, "group": user, "extra_groups": []}
    return {"env": environment | {"LC_ALL": "C"}, "cwd": "/", **identity}


def find_binaries(major: int | None, user: int | None) -> Path:
    """A folder whose server `user` can run. If `major` is None, any supported version will do."""
    for folder in _installed("initdb"):
        found = _major_version(folder / "postgres", user)
        if found and (found == major if major else found >= OLDEST_MAJOR):
            return folder
    return _downloaded(major or DOWNLOADED_MAJOR)


def find_client(program: str, oldest_major: int) -> Path:
    """The oldest version that will do, since a newer pg_dump writes files that older programs cannot read."""
    folders = [*_installed(program), *(done.parent / "bin" for done in download_folder().glob("*/complete"))]
    versions = {folder / program: _major_version(folder / program, None) or 0 for folder in folders}
    usable = [path for path, major in versions.items() if major >= oldest_major]
    if usable:
        return min(usable, key=versions.__getitem__)
    return _downloaded(max(oldest_major, OLDEST_MAJOR)) / program


def _installed(program: str) -> Iterator[Path]:
    if found := shutil.which(program):
        yield Path(found).resolve().parent
    for pattern in SYSTEM_FOLDERS:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _major_version(program: Path, user: int | None) -> int | None:
    try:
        answer = subprocess.run([program, "--version"], capture_output=True, **run_as(user))
    except OSError:
        return None
    version = re.search(rb"\(PostgreSQL\) (\d+)", answer.stdout)
    return int(version[1]) if version else None


def download_folder() -> Path:
    """When root starts the server, it runs as another user, who cannot read root's own cache."""
    return (platformdirs.site_cache_path if os.geteuid() == 0 else platformdirs.user_cache_path)("foldin")


def _downloaded(major: int) -> Path:
    prefix = download_folder() / f"postgresql-{major}"
    # The programs have their folder's path written into them, so a file marks a finished download.
    complete = prefix / "complete"
    if not prefix.parent.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        prefix.parent.chmod(0o755)
    with exclusively(prefix.with_suffix(".lock")):
        if not complete.exists():
            print(f"Downloading PostgreSQL {major} from conda-forge to {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            command = [sys.executable, "-P", "-m", "foldin.postgres.download", str(major), str(prefix)]
            download = subprocess.run(command, capture_output=True, text=True, umask=0o022)
            if download.returncode:
                raise FoldinError(
                    f"PostgreSQL {major} is not installed and could not be downloaded "
                    f"({download.stderr.strip()}); install it"
                    " (only backups need it if you pass --database-url)"
                )
            complete.touch()
    return prefix / "bin"
