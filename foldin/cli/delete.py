"""The command that takes stored interactions back."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from foldin.cli.common import AsJson, DatabaseUrl, DataDir, database_location, open_database
from foldin.cli.progress import progress_bars
from foldin.errors import InvalidInput


class Deletable(StrEnum):
    interactions = "interactions"


def _seconds(flag: str, time: str | None) -> float | None:
    from foldin.schemas.records import epoch_seconds

    try:
        return None if time is None else epoch_seconds(time)
    except ValueError as error:
        raise InvalidInput(f"{flag} {error}") from None


def delete(
    kind: Annotated[Deletable, typer.Argument(help="What to delete.")],
    import_number: Annotated[
        int | None,
        typer.Option("--import", metavar="N", help="Those that the import with this number stored."),
    ] = None,
    type: Annotated[list[str] | None, typer.Option(help="Those of this type. May be repeated.")] = None,
    item_id: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Those with this item. May be repeated.")
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Those before this date or time.")
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Those from this date or time on.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Delete the interactions that meet all the conditions given.

    They leave users' histories at once, and a new model is trained without them. With --import alone,
    the merges that the import made are undone too.

    \b
    Examples:
      foldin delete interactions --import 3
      foldin delete interactions --type view --before 2026-01-01 --dry-run
    """
    from foldin.store import transaction
    from foldin.store.facts import deletion

    selection = deletion.Selection(
        import_number, type or None, item_id or None, _seconds("--before", before), _seconds("--after", after)
    )
    with open_database(create=False, database_url=database_url, data_dir=data_dir) as (settings, engine):
        database = database_location(settings)
        if dry_run:
            with transaction(engine) as conn:
                count = deletion.count_selected(conn, selection)
        else:
            with progress_bars() as progress:
                count = deletion.delete_interactions(engine, selection, progress)
        merges = 0
        if (number := selection.whole_import) is not None:
            with transaction(engine) as conn:
                merges = (deletion.count_merges if dry_run else deletion.undo_merges)(conn, number)
    if as_json:
        report = {"deleted": count, "merges_undone": merges, "dry_run": dry_run, "database": database}
        print(json.dumps(report, indent=2))
        return
    verb = "Would delete" if dry_run else "Deleted"
    also = f" and {merges:,} merge{'s' * (merges != 1)}" if merges else ""
    print(f"{verb} {count:,} interaction{'s' * (count != 1)}{also} from {database}.")
    if (count or merges) and not dry_run:
        print("The trainer will train a new model without them.")
