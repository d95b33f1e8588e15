"""What every command shares: its options, its database and its way of reporting."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foldin.errors import InvalidInput

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from foldin.settings import Settings

DatabaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Your own Postgres, as postgresql://user@host/database.")
]
DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Where to keep data. Unless a database URL is set, Postgres runs in it."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


@contextmanager
def reach_database(*, create: bool = True, **flags: Any) -> Iterator[tuple[Settings, Engine]]:
    """Yield the settings, with `database_url` filled in, and an engine. The schema is left as it is."""
    from foldin.postgres import embedded
    from foldin.postgres.cluster import Cluster
    from foldin.settings import SETTINGS_FILE, load_settings
    from foldin.store import connect

    settings = load_settings(**flags)
    cluster = Cluster(settings.data_dir)
    if not settings.database_url:
        if not (create or cluster.files.exists()):
            raise InvalidInput(f"{settings.data_dir} holds no database; check --data-dir or --database-url")
    elif flags.get("data_dir") and not flags.get("database_url") and settings.database_url != cluster.url():
        source = f"FOLDIN_DATABASE_URL or {SETTINGS_FILE}"
        if cluster.files.exists():
            raise InvalidInput(f"--data-dir holds a database, and {source} names another; unset one of them")
        print(f"Using the database that {source} names, not one in --data-dir.", file=sys.stderr)
    with ExitStack() as stack:
        url = settings.database_url or stack.enter_context(embedded(settings.data_dir))
        engine = connect(url)
        stack.callback(engine.dispose)
        yield settings.model_copy(update={"database_url": url}), engine


@contextmanager
def open_database(*, create: bool = True, **flags: Any) -> Iterator[tuple[Settings, Engine]]:
    """As `reach_database`, but migrated. A new database is announced, since it may come of a typing error."""
    from foldin.store import migrate, transaction
    from foldin.store.database import table_names

    with reach_database(create=create, **flags) as (settings, engine):
        with transaction(engine) as conn:
            is_new = not table_names(conn)
        migrate(engine, create=create)
        if is_new:
            print(f"Made a new database in {database_location(settings)}.", file=sys.stderr)
        yield settings, engine


def is_embedded(settings: Settings) -> bool:
    from foldin.postgres.cluster import Cluster

    cluster = Cluster(settings.data_dir)
    return os.path.exists(cluster.files) and settings.database_url == cluster.url()


def database_location(settings: Settings) -> str:
    """Where an opened database is, for a message: the data folder, or else its name and host."""
    from foldin.store.database import parse_url

    if is_embedded(settings):
        return str(settings.data_dir.resolve())
    url = parse_url(settings.database_url or "")
    port = f":{url['port']}" if "port" in url else ""
    return f"{url.get('dbname', 'the default database')} on {url.get('host', 'this host')}{port}"


def check_snapshot_dir(settings: Settings) -> None:
    """Fail at the start with one line, rather than later at each attempt to load a model."""
    with suppress(OSError):
        settings.snapshot_dir.mkdir(0o700, parents=True, exist_ok=True)
    if not os.access(settings.snapshot_dir, os.W_OK | os.X_OK):
        raise InvalidInput(
            f"cannot keep the model in {settings.snapshot_dir}; pass a --data-dir that can be written"
        )


def print_report(report: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report, indent=2, default=str))
        return
    width = max(map(len, report))
    for name, value in report.items():
        if value is not None:
            shown = f"{value:,}" if type(value) is int else value
            print(f"{name.replace('_', ' '):{width}}  {shown}")
