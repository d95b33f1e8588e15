"""`foldin import` and `foldin export`."""

from __future__ import annotations

import json
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from foldin.cli.common import AsJson, DatabaseUrl, DataDir, collect_rarely, open_database, print_report
from foldin.cli.progress import progress_bars
from foldin.errors import InvalidInput

if TYPE_CHECKING:
    from foldin.files import Report

DECIMAL_MARKS = {"point": ".", "comma": ","}
Texts = list[str] | None


def _columns(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="COLUMNS", help=help)


def _unwind_when_terminated() -> None:
    """So that scratch files are removed after SIGTERM, as they are after Ctrl-C."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _mapping(pairs: list[str]) -> dict[str, str]:
    mapping = {}
    for pair in pairs:
        for part in pair.split(",") if pair.count("=") == pair.count(",") + 1 else [pair]:
            field, _, column = (word.strip() for word in part.partition("="))
            if not field or not column or field in mapping:
                raise InvalidInput(
                    f"--map {part}: write FIELD=COLUMN, once a field, such as user_id=CustomerID"
                )
            mapping[field] = column
    return mapping


def _as_json(report: Report, **more: Any) -> dict[str, Any]:
    return asdict(report) | {"bad_rows": [row._asdict() for row in report.bad_rows]} | more


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _print_import(report: Report, kind: str, dry_run: bool) -> None:
    width = max(map(len, report.roles), default=0)
    for column, role in report.roles.items():
        print(f"  {_printable(column):{width}}  {role}")
    for note in report.notes:
        print(f"Note: {_printable(note)}")
    if report.bad:
        print(f"Skipped {report.bad:,} bad row{'s' * (report.bad > 1)}:\n{report.listed_bad_rows(5)}")
    noun = kind.removesuffix("s") if report.stored == 1 else kind
    counts = [
        f"{report.stored:,} {noun} {'would be ' * dry_run}stored",
        f"{report.unchanged:,} already there",
    ]
    counts += [f"{report.retired:,} {'would be ' * dry_run}retired"] * bool(report.retired)
    print(f"Read {report.rows:,} row{'s' * (report.rows > 1)}: {', '.join(counts)}.")


def import_files(
    kind: Annotated[
        Literal["items", "users", "interactions"], typer.Argument(metavar="items|users|interactions")
    ],
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", readable=False)],
    map: Annotated[
        Texts, typer.Option("--map", metavar="FIELD=COLUMN", help="The column of a field; repeat for more.")
    ] = None,
    features: Annotated[Texts, _columns("--features", "To learn from and filter on.")] = None,
    text: Annotated[Texts, _columns("--text", "To learn from, word by word.")] = None,
    attributes: Annotated[
        Texts, _columns("--attributes", "To filter on and return, never to learn from.")
    ] = None,
    lists: Annotated[
        Texts, _columns("--lists", "With several values in a cell, as in a|b or a;b or a,b.")
    ] = None,
    strings: Annotated[Texts, _columns("--strings", "Not to be read as numbers, dates or lists.")] = None,
    ignore: Annotated[Texts, _columns("--ignore", "To leave out.")] = None,
    type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="The type of interactions that have none.")
    ] = None,
    repeats: Annotated[
        Literal["last", "commonest"] | None,
        typer.Option(
            help="What wins among the rows of one id: the last row, or each column's commonest value. "
            "By default the last, unless ids have five rows or more on average, as in order lines."
        ),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Delete the items that the files do not list.")
    ] = False,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Import the other rows.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and report, but store nothing.")] = False,
    columns: Annotated[
        Texts, _columns("--columns", "The names of the columns of a file with no header.")
    ] = None,
    encoding: Annotated[
        str, typer.Option(metavar="NAME", help="Such as cp1252, latin-1 or utf-16.")
    ] = "utf-8",
    separator: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What is between cells, if not , ; | :: or a tab.")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option(help="The decimal mark, if the file does not show it.")
    ] = None,
    date_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="dmy, mdy, excel, epoch or a pattern such as %y%m%d.")
    ] = None,
    trim_ids: Annotated[bool, typer.Option("--trim-ids", help="Read the id 17850.0 as 17850.")] = False,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Store items, users or interactions from CSV, TSV, JSON Lines or Parquet files, gzipped or not.

    Columns named like the fields are found whatever their case; the others get a role, which is printed.
    A file with bad rows imports nothing. Importing a file again changes nothing, so an interrupted
    import can simply be run again. COLUMNS is one name, or several with commas between.

    \b
    Examples:
      foldin import items products.csv --map id=Code --text Description --lists tags
      foldin import interactions orders.csv --map user_id=Buyer --map item_id=Code --type purchase
      foldin import interactions ratings.dat --columns user_id,item_id,rating,timestamp
      foldin import items catalogue.jsonl.gz --replace --dry-run
    """
    from foldin import files as transfer

    options = transfer.Options(
        map=_mapping(map or []),
        ignore=ignore or (),
        encoding=encoding,
        separator="\t" if separator in ("tab", r"\t") else separator,
        columns=columns or (),
        decimal=DECIMAL_MARKS.get(decimal or ""),
        date_format=date_format,
        trim_ids=trim_ids,
        type=type,
        features=features or (),
        text=text or (),
        attributes=attributes or (),
        lists=lists or (),
        strings=strings or (),
        repeats=repeats,
        replace=replace,
        skip_bad_rows=skip_bad_rows,
        dry_run=dry_run,
    )
    paths = [Path("/dev/stdin") if str(path) == "-" else path for path in files]
    for path in paths:
        path.stat()  # a missing file is reported before Postgres starts
    _unwind_when_terminated()
    collect_rarely()
    sys.setswitchinterval(0.0005)  # a thread that holds the change log's lock must not wait long for Python's
    with open_database(database_url=database_url, data_dir=data_dir) as (settings, engine):
        try:
            with progress_bars() as progress:
                report = transfer.import_files(engine, settings, kind, paths, options, progress)
        except transfer.Refused as refusal:
            if as_json:
                print_report(_as_json(refusal.report, unchanged=0, error=str(refusal)), True)
            raise
    if as_json:
        print_report(_as_json(report, dry_run=dry_run), True)
    else:
        _print_import(report, kind, dry_run)


def _filter(text: str | None) -> dict[str, Any] | None:
    try:
        filter: dict[str, Any] | None = None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"""--filter must be JSON, such as '{{"brand": "Acme"}}': {error}""") from None
    return filter


def export_file(
    kind: Annotated[
        Literal["items", "users", "interactions", "embeddings", "recommendations", "similar"],
        typer.Argument(metavar="items|users|interactions|embeddings|recommendations|similar"),
    ],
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
    """Write records, embeddings, or the exact rankings of every user or item to a file.

    The name's end gives the format: .csv, .tsv, .jsonl or .parquet, then .gz to compress. The file appears
    whole or not at all; - is standard output. As JSON Lines or Parquet, records import back unchanged.

    \b
    Examples:
      foldin export interactions backup.parquet
      foldin export recommendations weekly.csv -n 6 --filter '{"price": {"$lt": 50}}'
      foldin export similar neighbours.jsonl.gz
    """
    from foldin.files.export import exporting, writing
    from foldin.store import consistent_view, users

    format, rule = format or writing.format_of(file), _filter(filter)
    if kind not in ("recommendations", "similar") and (n is not None or filter or scheduler):
        raise InvalidInput(
            f"-n, --filter and --scheduler are for recommendations and similar, not for {kind}"
        )
    if include_seen and kind != "recommendations":
        raise InvalidInput("--include-seen is for recommendations")
    _unwind_when_terminated()
    database = open_database(database_url=database_url, data_dir=data_dir, create=False)
    with database as (settings, engine), progress_bars() as progress:
        if kind == "items" or kind == "users" or kind == "interactions":
            rows = exporting.export_records(engine, kind, file, format, progress)
        else:
            from foldin.batch import exports
            from foldin.replica import load_snapshot

            snapshot = load_snapshot(engine, settings.snapshot_dir)
            if kind != "embeddings" and not snapshot.scorer.trained:
                print("Note: no model is trained yet; run `foldin train --once` first.", file=sys.stderr)
            shared: dict[str, Any] = {"n": 10 if n is None else n, "filter": rule, "scheduler": scheduler}
            shared |= {"threads": settings.threads, "progress": progress}
            if kind == "recommendations":
                with consistent_view(engine) as conn:  # not kept open while ranking, which may take hours
                    ids = list(users.read_user_ids(conn))
                batches = exports.recommendations(snapshot, ids, exclude_seen=not include_seen, **shared)
            elif kind == "similar":
                batches = exports.similar(snapshot, **shared)
            else:
                batches = exports.embeddings(snapshot, progress)
            rows = exporting.export_columns(batches, file, format)
    if as_json and str(file) != "-":
        print_report({"file": str(file), "rows": rows}, True)
    elif str(file) != "-":
        print(f"Wrote {rows:,} row{'s' * (rows != 1)} to {file}.")
