"""`foldin export`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from foldin.cli.common import AsJson, DatabaseUrl, DataDir, open_database, print_report
from foldin.cli.progress import progress_bars
from foldin.cli.transfer.signals import unwind_when_terminated
from foldin.errors import InvalidInput

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from foldin.progress import Progress
    from foldin.schemas.queries import RankingName
    from foldin.settings import Settings

Kind = Literal[
    "items", "users", "interactions", "embeddings", "served",
    "recommendations", "similar", "together", "again", "popular", "trending",
]  # fmt: skip
RANKINGS: dict[str, RankingName] = {
    "recommendations": "recommend",
    "similar": "similar",
    "together": "together",
    "again": "again",
    "popular": "popular",
    "trending": "trending",
}
# The kinds that each flag is for.
FLAGS = {
    **dict.fromkeys(["-n", "--filter", "--diversity", "--exact", "--scheduler"], tuple(RANKINGS)),
    "--include-seen": ("recommendations",),
    "--days": ("popular", "trending"),
    "--type": ("again", "popular"),
    "--placement": ("recommendations", "served"),
}
WITH_PLACEMENT = ("--placement", "-n", "--filter")


def _filter(text: str | None) -> dict[str, Any] | None:
    try:
        filter: dict[str, Any] | None = None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"""--filter must be JSON, such as '{{"brand": "Acme"}}': {error}""") from None
    return filter


def _check_flags(kind: str, values: dict[str, Any]) -> None:
    given = [flag for flag, value in values.items() if value is not None and value is not False]
    for flag in given:
        if kind not in FLAGS[flag]:
            raise InvalidInput(f"{flag} is for {', '.join(FLAGS[flag])}, not for {kind}")
        if "--placement" in given and flag not in WITH_PLACEMENT:
            raise InvalidInput(f"{flag} cannot go with --placement, whose own settings say how it ranks")


def _computed(
    engine: Engine,
    settings: Settings,
    kind: str,
    params: dict[str, Any],
    scheduler: str | None,
    placement: str | None,
    progress: Progress,
) -> Iterable[dict[str, Any]]:
    """Return batches of the columns that the model computes for this kind."""
    from foldin.batch import exports
    from foldin.placements import export as by_placement
    from foldin.replica import load_snapshot
    from foldin.store import consistent_view
    from foldin.store.facts import users

    snapshot = load_snapshot(engine, settings.snapshot_dir)
    if kind == "embeddings":
        return exports.embeddings(snapshot, progress)
    if not snapshot.scorer.trained and kind not in ("popular", "trending"):
        print("Note: no model is trained yet; run `foldin train --once` first.", file=sys.stderr)
    if placement is not None:
        return by_placement.recommendations(
            engine, snapshot, placement, params.get("n"), params.get("filter"), progress
        )
    user_ids = []
    if exports.ID_COLUMNS[RANKINGS[kind]][0] == "user_id":
        with consistent_view(engine) as conn:  # It is not kept open while ranking, which may take hours.
            user_ids = list(users.read_user_ids(conn))
    return exports.ranked(snapshot, RANKINGS[kind], params, user_ids, scheduler, settings.threads, progress)


def export_file(
    kind: Annotated[Kind, typer.Argument(metavar="KIND", help=f"One of {', '.join(get_args(Kind))}.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", readable=False)],
    n: Annotated[
        int | None, typer.Option("-n", "--n", help="How many items to rank for each; 10 by default.")
    ] = None,
    filter: Annotated[
        str | None, typer.Option(metavar="JSON", help="Rank only the items that match.")
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also recommend what a user has interacted with.")
    ] = False,
    diversity: Annotated[
        float | None, typer.Option(help="From 0 to 1: how much score to trade for items that differ.")
    ] = None,
    days: Annotated[float | None, typer.Option(help="The window of popular or trending.")] = None,
    types: Annotated[
        list[str] | None,
        typer.Option(
            "--type", metavar="TYPE", help="For popular and again, count only this type; repeat for more."
        ),
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Score every item, even in a large catalogue.")
    ] = False,
    placement: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Rank by this placement, rotated and attributed; with served, only its answers.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Rank on this Dask cluster.")
    ] = None,
    format: Annotated[
        Literal["csv", "tsv", "jsonl", "parquet"] | None,
        typer.Option(help="If the file's name does not say."),
    ] = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Write records, embeddings, what placements served, or rankings for every user or item to a file.

    The name's end gives the format: .csv, .tsv, .jsonl or .parquet, then .gz to compress. The file appears
    whole or not at all; - is standard output. As JSON Lines or Parquet, records import back unchanged.

    \b
    Examples:
      foldin export interactions backup.parquet
      foldin export recommendations weekly.csv -n 6 --filter '{"price": {"$lt": 50}}'
      foldin export similar neighbours.jsonl.gz
      foldin export popular best-sellers.csv --days 7 --type purchase
    """
    from foldin.files.export import exporting, writing
    from foldin.store import consistent_view
    from foldin.store.placements import served

    format = format or writing.format_of(file)
    flags: dict[str, Any] = {
        "-n": n,
        "--filter": filter,
        "--diversity": diversity,
        "--exact": exact,
        "--days": days,
    }
    flags |= {"--type": types, "--include-seen": include_seen, "--placement": placement}
    _check_flags(kind, flags | {"--scheduler": scheduler})
    params: dict[str, Any] = {
        "n": n,
        "filter": _filter(filter),
        "diversity": diversity,
        "days": days,
        "types": types,
    }
    params |= {"exact": exact or None, "exclude_seen": False if include_seen else None}
    params = {name: value for name, value in params.items() if value is not None}
    unwind_when_terminated()
    database = open_database(database_url=database_url, data_dir=data_dir, create=False)
    with database as (settings, engine), progress_bars() as progress:
        if kind == "items" or kind == "users" or kind == "interactions":
            rows = exporting.export_records(engine, kind, file, format, progress)
        elif kind == "served":
            with consistent_view(engine) as conn:
                rows = exporting.export_columns(served.read_served(conn, placement), file, format)
        else:
            batches = _computed(engine, settings, kind, params, scheduler, placement, progress)
            rows = exporting.export_columns(batches, file, format)
    if as_json and str(file) != "-":
        print_report({"file": str(file), "rows": rows}, True)
    elif str(file) != "-":
        print(f"Wrote {rows:,} row{'s' * (rows != 1)} to {file}.")
