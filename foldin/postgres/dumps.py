"""Writing and reading dumps with `pg_dump` and `pg_restore`."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from psycopg.conninfo import make_conninfo

from foldin.errors import FoldinError, InvalidInput
from foldin.postgres.binaries import find_client

# A custom-format dump begins with these bytes, and then the minor version of its format.
MAGIC = b"PGDMP\x01"
OLDEST_READER_OF_FORMAT = {14: 12, 15: 16, 16: 17}  # see K_VERS_1_14 and on in pg_backup_archiver.h
SCRIPT_OPTIONS = ("--no-owner", "--no-privileges", "--no-tablespaces", "--no-publications", "--file=-")


def write_dump(connection: Mapping[str, Any], server_major: int, schema: str, path: Path) -> None:
    """`path` is replaced only by a dump that is whole and on disk. Only its owner can read it."""
    # Anyone can read a process's arguments, but not its environment.
    public = {name: value for name, value in connection.items() if "password" not in name}
    secret = {"PGPASSWORD": connection["password"]} if "password" in connection else {}
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path} is not a regular file; name a file to write")
    if not path.parent.is_dir():
        raise InvalidInput(f"the folder {path.parent} does not exist")
    pg_dump = find_client("pg_dump", server_major)
    options = ["--format=custom", "--compress=1", "--encoding=UTF8", "--no-password", f"--schema={schema}"]
    with tempfile.TemporaryDirectory(prefix=f".{path.name[:100]}-", dir=path.parent) as folder:
        draft = Path(folder, "dump")
        done = subprocess.run(
            [pg_dump, *options, f"--file={draft}", f"--dbname={make_conninfo(**public)}"],
            env=os.environ | secret,
            capture_output=True,
            text=True,
            errors="replace",
            umask=0o077,
        )
        if done.returncode:
            raise FoldinError(f"no backup was written: {done.stderr.strip()}")
        draft.replace(path)


@contextmanager
def read_dump(path: Path, schema: str) -> Iterator[Iterator[bytes]]:
    """Yield the lines of the SQL that makes the schema's contents. A damaged dump raises at their end."""
    with path.open("rb") as file:
        header = file.read(len(MAGIC) + 1)
    if header[:-1] != MAGIC:
        raise InvalidInput(f"{path} was not written by `foldin backup` or `pg_dump --format=custom`")
    oldest = OLDEST_READER_OF_FORMAT.get(max(header[-1], 14), max(OLDEST_READER_OF_FORMAT.values()) + 1)
    pg_restore = find_client("pg_restore", oldest)
    command = [str(pg_restore), *SCRIPT_OPTIONS, f"--schema={schema}", str(path.absolute())]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, bufsize=2**20) as process,
    ):
        try:
            yield _lines(process, errors, path)
        finally:
            process.kill()


def _lines(process: subprocess.Popen[bytes], errors: IO[bytes], path: Path) -> Iterator[bytes]:
    assert process.stdout
    yield from process.stdout
    if process.wait():
        errors.seek(0)
        cause = errors.read().decode(errors="replace").strip()
        raise InvalidInput(f"{path} cannot be read, so nothing was changed: {cause}")
