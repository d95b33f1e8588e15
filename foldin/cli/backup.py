"""Saving a whole database to a file, and putting it back."""

from pathlib import Path
from typing import Annotated

import typer

from foldin.cli.common import DatabaseUrl, DataDir, database_location, reach_database
from foldin.errors import InvalidInput


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")],
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Save everything to one file, while foldin runs.

    The file holds the records, the interactions, the placements and the model as they were at one moment.
    The database is not migrated first, so a new version can back up an older one's.

    \b
    Example:
      foldin backup shop.dump --data-dir ./shop
    """
    from foldin.postgres.dumps import write_dump
    from foldin.store import transaction
    from foldin.store.database import Lock, driver, lock, parse_url, table_names
    from foldin.store.schema import SCHEMA

    database = reach_database(database_url=database_url, data_dir=data_dir, create=False)
    with database as (settings, engine), transaction(engine) as conn:
        lock(conn, Lock.BACKUP, shared=True, idle_seconds=0)  # during a restore, the tables would look empty
        if not table_names(conn):
            raise InvalidInput("this database holds nothing of foldin's; check its URL")
        server_major = driver(conn).info.server_version // 10_000
        write_dump(parse_url(settings.database_url or ""), server_major, SCHEMA, file)
    print(f"Backed up {database_location(settings)} to {file} ({file.stat().st_size:,} bytes).")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `foldin backup` wrote.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the data that is there.")] = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Replace everything with a backup, while foldin runs.

    A backup by an older version is migrated. If anything fails, nothing is changed.

    \b
    Examples:
      foldin restore shop.dump --data-dir ./new-shop
      foldin restore shop.dump --force --data-dir ./shop
    """
    from foldin.postgres.dumps import read_dump
    from foldin.store import log, restoring, transaction
    from foldin.store.facts import items
    from foldin.store.schema import SCHEMA

    with (
        read_dump(file, SCHEMA) as script,
        reach_database(database_url=database_url, data_dir=data_dir) as (settings, engine),
        transaction(engine) as conn,
    ):
        restoring.restore(conn, script, force=force)
        counts = f"{items.count_items(conn):,} items and {log.head(conn)[1].stored:,} interactions"
    print(f"Restored {counts} to {database_location(settings)}.")
