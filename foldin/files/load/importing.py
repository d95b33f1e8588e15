"""Importing files. All of them are checked before anything is written."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter
from sqlalchemy import Engine

from foldin.errors import InvalidInput
from foldin.files.columns import FIELDS, QUANTITY, fitting, matching
from foldin.files.infer.dates import NAMED_FORMATS
from foldin.files.load.interactions.importing import import_interactions
from foldin.files.load.merges import write_merges
from foldin.files.load.records.importing import import_records
from foldin.files.options import Kind, Options
from foldin.files.report import Report
from foldin.files.source import ImportJob
from foldin.progress import Progress, quiet
from foldin.schemas.records import Type, validate_record
from foldin.schemas.weights import Weights
from foldin.settings import Settings

NOT_FOR: dict[Kind, tuple[str, ...]] = {
    "interactions": ("features", "text", "attributes", "lists", "strings", "repeats", "overwrite", "replace"),
    "items": ("type", "rating_threshold", "skip_item"),
    "users": ("type", "rating_threshold", "skip_item", "attributes", "replace"),
}


def validate_options(kind: Kind, options: Options) -> Options:
    """Return the options with the fields in `map` spelt as in records."""
    for name in NOT_FOR[kind]:
        if getattr(options, name):
            raise InvalidInput(f"--{name.replace('_', '-')} is not for {kind}")
    mapped = {}
    for name, column in options.map.items():
        known = matching(list(FIELDS[kind]), name)
        if kind == "interactions" and not known:
            raise InvalidInput(f"--map {name}: an interaction's fields are {', '.join(FIELDS[kind])}")
        mapped[known[0] if known else name] = column
    # As a weight, a returned quantity would be a dislike, and the rows would not count as purchases.
    if kind == "interactions" and "quantity" not in mapped and fitting([mapped.get("weight", "")], QUANTITY):
        mapped["quantity"] = mapped.pop("weight")
    if options.date_format not in (None, *NAMED_FORMATS) and "%" not in str(options.date_format):
        raise InvalidInput(f"--date-format must be one of {', '.join(NAMED_FORMATS)}, or such as %d.%m.%y")
    if options.separator is not None and (not options.separator or set(options.separator) & set('"\r\n')):
        raise InvalidInput("--separator must not be empty, a quote or a line end")
    if options.keep_ids and options.trim_ids:
        raise InvalidInput("--keep-ids and --trim-ids contradict each other; pass one")
    if not math.isfinite(options.rating_threshold or 0):
        raise InvalidInput("--rating-threshold must be a finite number")
    if options.type is not None:
        try:
            validate_record(TypeAdapter(Type), options.type)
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
    options = validate_options(kind, options)
    if options.rating_threshold is not None:
        settings = settings.model_copy(update={"rating_threshold": options.rating_threshold})
    elif "rating_threshold" in settings.model_fields_set:
        options = replace(options, rating_threshold=settings.rating_threshold)
    weights = Weights(settings.type_weights, settings.rating_threshold)
    with TemporaryDirectory(prefix="foldin-import-") as scratch:
        job = ImportJob(engine, kind, options, weights, Path(scratch), progress)
        (import_interactions if kind == "interactions" else import_records)(job, paths)
        write_merges(job)
    return job.report
