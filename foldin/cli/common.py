"""What every command shares: its options, its database and its way of reporting."""

from __future__ import annotations

import gc
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
def open_database(*, create: bool = True, **flags: Any) -> Iterator[tuple[Settings, Engine]]:
    """Yield the settings, with `database_url` filled in, and an engine on the migrated database."""
    from foldin.postgres import embedded
    from foldin.postgres.cluster import Cluster
    from foldin.settings import SETTINGS_FILE, load_settings
    from foldin.store import connect, migrate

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
        migrate(engine, create=create)
        yield settings.model_copy(update={"database_url": url}), engine


def collect_rarely() -> None:
    """For bulk work. Records hold no cycles, and looking for some would take a fifth of the time."""
    gc.set_threshold(50_000)


def print_report(report: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report, indent=2, default=str))
        return
    width = max(map(len, report))
    for name, value in report.items():
        if value is not None:
            shown = f"{value:,}" if type(value) is int else value
            print(f"{name.replace('_', ' '):{width}}  {shown}")
