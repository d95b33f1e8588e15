"""What every command shares: its options, its database and its way of reporting."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from foldin.settings import Settings

DatabaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Your own Postgres, as postgresql://user@host/database.")
]
DataDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to keep data. Without --database-url, Postgres runs in it."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


@contextmanager
def open_database(**flags: Any) -> Iterator[tuple[Settings, Engine]]:
    """Yield the settings, with `database_url` filled in, and an engine on the migrated database."""
    from foldin.postgres import embedded
    from foldin.settings import load_settings
    from foldin.store import connect, migrate

    settings = load_settings(**flags)
    with ExitStack() as stack:
        url = settings.database_url or stack.enter_context(embedded(settings.data_dir))
        engine = connect(url)
        stack.callback(engine.dispose)
        migrate(engine)
        yield settings.model_copy(update={"database_url": url}), engine


def print_report(report: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report, indent=2, default=str))
        return
    width = max(map(len, report))
    for name, value in report.items():
        if value is not None:
            shown = f"{value:,}" if type(value) is int else value
            print(f"{name.replace('_', ' '):{width}}  {shown}")
