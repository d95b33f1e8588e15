"""Importing files. All of them are checked before anything is written."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter
from sqlalchemy import Engine

from foldin.errors import InvalidInput
from foldin.files.columns import FIELDS, matching
from foldin.files.infer.dates import NAMED_FORMATS
from foldin.files.load.interactions import import_interactions
from foldin.files.load.records import import_records
from foldin.files.options import Kind, Options
from foldin.files.report import Report
from foldin.files.source import ImportJob
from foldin.progress import Progress, quiet
from foldin.schemas.records import Type, validated
from foldin.settings import Settings

NOT_FOR: dict[Kind, set[str]] = {
    "interactions": {"features", "text", "attributes", "lists", "strings", "repeats", "replace"},
    "items": {"type"},
    "users": {"type", "attributes", "replace"},
}


def validate_options(kind: Kind, options: Options) -> Options:
    """With the fields in `map` spelt as in records."""
    for field in fields(options):
        if field.name in NOT_FOR[kind] and getattr(options, field.name):
            raise InvalidInput(f"--{field.name} is not for {kind}")
    mapped = {}
    for name, column in options.map.items():
        known = matching(list(FIELDS[kind]), name)
        if kind == "interactions" and not known:
            raise InvalidInput(f"--map {name}: an interaction's fields are {', '.join(FIELDS[kind])}")
        mapped[known[0] if known else name] = column
    if options.date_format not in (None, *NAMED_FORMATS) and "%" not in str(options.date_format):
        raise InvalidInput(f"--date-format must be one of {', '.join(NAMED_FORMATS)}, or such as %d.%m.%y")
    if options.separator is not None and (not options.separator or set(options.separator) & set('"\r\n')):
        raise InvalidInput("--separator must not be empty, a quote or a line end")
    if options.type is not None:
        try:
            validated(TypeAdapter(Type), options.type)
        except InvalidInput as error:
            raise InvalidInput(f"--type {error}") from None
    return replace(options, map=mapped)


def import_files(
    engine: Engine,
    settings: Settings,
    kind: Kind,
    paths: Sequence[Path],
    options: Options = Options(),  # noqa: B008 (it is frozen)
    progress: Progress = quiet,
) -> Report:
    """Raises `Refused`, with nothing written, for a file that cannot be read or has bad rows."""
    options, report = validate_options(kind, options), Report()
    with TemporaryDirectory(prefix="foldin-import-") as scratch:
        job = ImportJob(kind, options, Path(scratch), progress, report)
        if kind == "interactions":
            import_interactions(engine, settings.weights, paths, job)
        else:
            import_records(engine, paths, job)
    return report
