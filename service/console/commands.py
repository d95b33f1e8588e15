"""Shell commands that reach this server's database from another terminal."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from psycopg.conninfo import make_conninfo
from pydantic import Field
from typing_extensions import TypedDict

from foldin.postgres.cluster import Cluster
from foldin.settings import SETTINGS_FILE, Settings
from foldin.store.database import parse_url

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples"
# Only these parts of a database URL are shown. Several of the others can hold secrets.
SHOWN_PARAMETERS = (
    *("host", "hostaddr", "port", "dbname", "user", "service", "passfile", "options"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey"),
)


class Commands(TypedDict):
    """A command is `program`, then its own words, then `flags`. Each part is quoted for a shell."""

    program: str
    flags: Annotated[str, Field(description="The flags that select this server's database.")]
    needs_password: Annotated[bool, Field(description="Whether `PGPASSWORD` must be set as well.")]
    examples: Annotated[str | None, Field(description="The folder of the sample files, if there is one.")]


def _program() -> str:
    """The full path, because the environment that `uv run` activates is not on another terminal's PATH."""
    script = Path(sys.executable).with_name("foldin")
    program = shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "foldin"])
    if Path(SETTINGS_FILE).exists():  # It is read from the working folder.
        return f"cd {shlex.quote(str(Path.cwd()))} && {program}"
    return program


def commands_for(settings: Settings) -> Commands:
    if program := settings.console_command:
        return {"program": program, "flags": "", "needs_password": False, "examples": "docs/examples"}
    assert settings.database_url
    parameters = parse_url(settings.database_url)
    if settings.database_url == Cluster(settings.data_dir).url():
        flags = ["--data-dir", str(settings.data_dir.resolve())]
    else:
        shown = {name: str(parameters[name]) for name in SHOWN_PARAMETERS if name in parameters}
        flags = ["--database-url", make_conninfo(**shown)]
    return {
        "program": _program(),
        "flags": shlex.join(flags),
        "needs_password": "password" in parameters,
        "examples": shlex.quote(str(EXAMPLES)) if EXAMPLES.is_dir() else None,
    }
