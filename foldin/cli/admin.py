"""Commands that look after a database and its model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foldin.cli.common import (
    AsJson,
    DatabaseUrl,
    DataDir,
    database_location,
    is_embedded,
    open_database,
    print_report,
)

if TYPE_CHECKING:
    from sqlalchemy import Connection


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"foldin {version('foldin')}")
        raise typer.Exit


def global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    pass


def migrate(database_url: DatabaseUrl = None, data_dir: DataDir = None) -> None:
    """Create or upgrade the database's tables.

    Every other command does so too when it starts.

    \b
    Example:
      foldin migrate --database-url postgresql://foldin@db/shop
    """
    with open_database(database_url=database_url, data_dir=data_dir) as (settings, _):
        print(f"The database is up to date. It is in {database_location(settings)}.")


def status(
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 unless a trainer is running and nothing is failing.")
    ] = False,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Show what is stored, and how far training has got.

    \b
    Examples:
      foldin status
      foldin status --json --data-dir ./shop
    """
    from foldin.store import consistent_view
    from foldin.store.facts import items
    from foldin.store.generations import get_generation
    from foldin.store.training import read_training

    with open_database(database_url=database_url, data_dir=data_dir) as (settings, engine):
        with consistent_view(engine) as conn:
            training = read_training(conn)
            generation = get_generation(conn, training.generation or 0)
            report = {
                "state": training.state,
                "trainer": "running" if training.live else "not running",
                "activity": training.activity and training.activity["stage"],
                "error": training.error,
                "item_records": items.count_items(conn),
                "interactions": training.totals.stored,
                "pending": training.pending,
                "lag_seconds": round(training.lag_seconds, 1),
                "generation": training.generation,
                "trained_at": generation and generation.trained_at.isoformat(timespec="seconds"),
                "previous_generation": training.previous,
                "database": database_location(settings),
                # Any other URL may hold a password.
                "embedded_url": settings.database_url if is_embedded(settings) else None,
            }
        print_report(report | ({"failures": training.failure_reports} if as_json else {}), as_json)
    if check and (training.error or not training.live):
        raise typer.Exit(1)


def retrain(database_url: DatabaseUrl = None, data_dir: DataDir = None) -> None:
    """Ask the trainer for a new model.

    The old one serves until the new one is ready. `foldin status` shows how far it has got.

    \b
    Example:
      foldin retrain --data-dir ./shop
    """
    from foldin.store.training import request_retrain

    _ask_trainer(request_retrain, "train a new model", database_url=database_url, data_dir=data_dir)


def rollback(database_url: DatabaseUrl = None, data_dir: DataDir = None) -> None:
    """Go back to the model that served before this one.

    No data is lost: the older model learns what has arrived since. It then serves until you ask for a
    retrain or the interactions double.

    \b
    Example:
      foldin rollback --data-dir ./shop
    """
    from foldin.store.training import request_rollback

    _ask_trainer(request_rollback, "go back one model", database_url=database_url, data_dir=data_dir)


def _ask_trainer(request: "Callable[[Connection], None]", task: str, **flags: Any) -> None:
    from foldin.store import transaction
    from foldin.store.training import read_training

    with open_database(**flags) as (settings, engine), transaction(engine) as conn:
        request(conn)
        live = read_training(conn).live
    who = "The trainer" if live else "No trainer is running. The next one"
    print(f"{who} will {task} in {database_location(settings)}.")
