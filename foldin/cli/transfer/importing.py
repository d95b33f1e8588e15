"""`foldin import`."""

from __future__ import annotations

import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from foldin.cli.common import AsJson, DatabaseUrl, DataDir, database_location, open_database, print_report
from foldin.cli.progress import progress_bars
from foldin.cli.transfer.signals import unwind_when_terminated
from foldin.errors import InvalidInput

if TYPE_CHECKING:
    from foldin.files import Report

DECIMAL_MARKS = {"point": ".", "comma": ","}
MOST_IGNORED_LINES = 5
Texts = list[str] | None


def _columns(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="COLUMNS", help=help)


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
    bad_rows = [row._asdict() for row in report.bad_rows]
    return asdict(report) | {"stored": report.stored, "retired": report.deleted, "bad_rows": bad_rows} | more


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _summary(report: Report, kind: str, dry_run: bool) -> str:
    would = "would be " * dry_run
    stored = f"{report.stored:,} {kind.removesuffix('s') if report.stored == 1 else kind} {would}stored"
    if kind != "interactions" and report.stored:
        kinds = {"new": report.new, "changed": report.changed, "restored": report.restored}
        stored += f" ({', '.join(f'{count:,} {word}' for word, count in kinds.items() if count)})"
    others = {
        f"{would}deleted": report.deleted,
        f"visitor{'s' * (report.merged != 1)} {would}merged": report.merged,
        "not about an item": report.dropped,
    }
    counts = [stored, f"{report.unchanged:,} already there"]
    counts += [f"{count:,} {words}" for words, count in others.items() if count]
    return f"Read {report.rows:,} row{'s' * (report.rows > 1)}: {', '.join(counts)}."


def _print_roles(roles: dict[str, str]) -> None:
    """A shop's export has dozens of unused columns, which on lines of their own would bury the notes."""
    from foldin.files.report import IGNORED

    ignored = [_printable(column) for column, role in roles.items() if role == IGNORED]
    if len(ignored) > MOST_IGNORED_LINES:
        roles = {column: role for column, role in roles.items() if role != IGNORED}
    width = max(map(len, roles), default=0)
    for column, role in roles.items():
        print(f"  {_printable(column):{width}}  {role}")
    if len(ignored) > MOST_IGNORED_LINES:
        print(
            textwrap.fill(f"Ignored: {', '.join(ignored)}.", 100, initial_indent="  ", subsequent_indent="  ")
        )


def _print_import(report: Report, kind: str, dry_run: bool, database: str) -> None:
    if report.layout:
        print(f"Reading {report.layout}.")
    _print_roles(report.roles)
    for note in report.notes:
        print(f"Note: {_printable(note)}")
    if report.bad:
        print(f"Skipped {report.bad:,} bad row{'s' * (report.bad > 1)}:\n{report.listed_bad_rows(5)}")
    if report.number is None:
        print(f"The database is {database}.")
    else:
        undo = f" To take it back: foldin delete interactions --import {report.number}"
        print(
            f"This is import {report.number}, into {database}."
            + (undo if kind == "interactions" and report.new + report.merged else "")
        )
    print(_summary(report, kind, dry_run))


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
    rating_threshold: Annotated[
        float | None, typer.Option(metavar="RATING", help="The lowest rating that is a like; 4 by default.")
    ] = None,
    skip_item: Annotated[
        Texts,
        typer.Option(
            "--skip-item",
            metavar="ID",
            help="Leave out this item's interactions, as for a fee; repeat for more.",
        ),
    ] = None,
    repeats: Annotated[
        Literal["last", "commonest"] | None,
        typer.Option(
            help="What wins among the rows of one id: the last value, or each column's commonest value. "
            "By default the last, unless ids have five rows or more on average, as in order lines."
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace whole records, dropping the fields that the files lack."),
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Delete the items that the files do not list.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Let --replace delete over a quarter of the items, or store interactions that seem to be "
            "stored already.",
        ),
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
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook to read.")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option(help="The decimal mark, if the file does not show it.")
    ] = None,
    date_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="dmy, mdy, excel, epoch or a pattern such as %y%m%d.")
    ] = None,
    trim_ids: Annotated[
        bool, typer.Option("--trim-ids", help="Read the id 17850.0 as 17850, even if only some ids end so.")
    ] = False,
    keep_ids: Annotated[
        bool, typer.Option("--keep-ids", help="Keep ids such as 17850.0 and NULL as written.")
    ] = False,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Store items, users or interactions from CSV, TSV, Excel, JSON, XML or Parquet files, gzipped or not.

    Exports from Shopify, WooCommerce, Google Merchant Center, Google Analytics and Segment need no flags.
    A file of items or users sets the fields that it has columns for, and keeps the others.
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
    from foldin.system.memory import collect_rarely

    options = transfer.Options(
        map=_mapping(map or []),
        ignore=ignore or (),
        encoding=encoding,
        separator="\t" if separator in ("tab", r"\t") else separator,
        columns=columns or (),
        decimal=DECIMAL_MARKS.get(decimal or ""),
        date_format=date_format,
        trim_ids=trim_ids,
        keep_ids=keep_ids,
        sheet=sheet,
        rating_threshold=rating_threshold,
        skip_item=skip_item or (),
        overwrite=overwrite,
        force=force,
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
    unwind_when_terminated()
    collect_rarely()
    sys.setswitchinterval(0.0005)  # a thread that holds the change log's lock must not wait long for Python's
    with open_database(database_url=database_url, data_dir=data_dir) as (settings, engine):
        try:
            with progress_bars() as progress:
                report = transfer.import_files(engine, settings, kind, paths, options, progress)
        except transfer.Refused as refusal:
            if as_json:
                print_report(_as_json(refusal.report, error=str(refusal)), True)
            raise
    if as_json:
        print_report(_as_json(report, dry_run=dry_run, database=database_location(settings)), True)
    else:
        _print_import(report, kind, dry_run, database_location(settings))
