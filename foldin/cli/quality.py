"""Commands that measure and improve the recommendations."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from foldin.cli.common import AsJson, DatabaseUrl, DataDir, open_database
from foldin.cli.progress import progress_bars

Questions = Annotated[int, typer.Option(min=1, help="The most users or visitors to ask in each case.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Share the work over a Dask cluster.")]
HEADINGS = {"ndcg": "NDCG", "mrr": "MRR", "auc": "AUC"}


def _print_table(headings: list[str], rows: list[list[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(width=110).print(table)  # or a narrow terminal would split the rows' names


def _print_evaluation(report: dict[str, Any]) -> None:
    results, compared = report["results"], []
    metrics = list(next(iter(results.values()))["model"])
    rows = [
        [case if ranker == "model" else "", ranker, *(values.get(name, "") for name in metrics)]
        for case, rankers in results.items()
        for ranker, values in rankers.items()
    ]
    _print_table(["", "", *(HEADINGS.get(name, name) for name in metrics)], rows)
    for case, (model, rule) in report["intervals"].items():
        ranges = (
            "{:.4f} to {:.4f}".format(*report["intervals"][case][name]["ndcg"]) for name in (model, rule)
        )
        compared.append([case, f"{report['questions'][case]:,}", *ranges, report["gains"][case]["verdict"]])
    print()
    _print_table(["", "lists", "model's NDCG", "rule's NDCG", "the model is"], compared)
    print(f"\nEach list has {report['n']} items, and higher is better. The ranges are 95% intervals.")
    if report["held_out"] == "random":
        print("The interactions span less than an hour, so random ones were held out, not the latest.")


def evaluate(
    n: Annotated[int, typer.Option("--n", "-n", min=1, max=1_000, help="The length of each list.")] = 10,
    questions: Questions = 2_000,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Measure the recommendations on your own latest data, beside simple rules.

    Trains a model of its own without the latest fifth of the interactions, a tenth of the items and a tenth
    of the users, and asks it for what was left out. Where the data has them, it also asks for the next item,
    the next basket and what is bought together. The serving model is not touched.

    \b
    Examples:
      foldin evaluate
      FOLDIN_DIM=32 foldin evaluate --n 20 --json
    """
    from foldin.batch import mapper
    from foldin.store import notes, transaction
    from foldin.trainer.daemon.sources import read_corpus
    from foldin.trainer.quality import evaluation

    with open_database(create=False, database_url=database_url, data_dir=data_dir) as (settings, engine):
        with mapper(scheduler) as run, progress_bars() as progress:
            corpus, model, threads = read_corpus(engine, progress), settings.model, settings.threads
            report = evaluation.evaluate(
                corpus, model, n=n, questions=questions, threads=threads, progress=progress, mapper=run
            )
        if as_json:
            print(json.dumps(report, indent=2))
        else:
            _print_evaluation(report)
        with transaction(engine) as conn:
            notes.put_note(conn, notes.EVALUATION, report)


def _write_settings(path: Path, changes: dict[str, Any]) -> None:
    """Other settings and comments stay as they are."""
    import tomlkit

    document = tomlkit.parse(path.read_text("utf-8") if path.exists() else "")
    document.update(changes)
    path.write_text(tomlkit.dumps(document), "utf-8")


def _print_tuning(report: dict[str, Any], written: Path | None) -> None:
    first, changes = report["trials"][0], report["changes"]

    def described(settings: dict[str, Any]) -> str:
        differing = (
            f"{name}={value}" for name, value in settings.items() if value != first["settings"][name]
        )
        return " ".join(differing) or "current settings"

    cases = list(report["best"]["ndcg"])
    rows = [
        [
            described(trial["settings"]),
            *(trial["ndcg"].get(case, "rejected") for case in cases),
            trial["score"],
        ]
        for trial in sorted(report["trials"], key=lambda trial: -trial["score"])
    ]
    _print_table(["NDCG@10", *cases, "all"], rows)
    if not changes:
        print("\nNothing beat the current settings by more than chance would. They stay.")
    elif written is None:
        print(f"\nBest: {described(changes)}. Nothing was written.")
    else:
        print(f"\nWrote {described(changes)} to {written}. The trainer takes them up at its next start.")


def tune(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report the winner.")] = False,
    questions: Questions = 2_000,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Search for better settings, and write the winner to foldin.toml.

    Tries losses, dimensions, temperatures and learning rates on the split that `foldin evaluate` uses: about
    12 trainings. The serving model is not touched.

    \b
    Examples:
      foldin tune
      foldin tune --dry-run --scheduler tcp://10.0.0.5:8786
    """
    from foldin.batch import mapper
    from foldin.settings import SETTINGS_FILE
    from foldin.trainer.daemon.sources import read_corpus
    from foldin.trainer.quality import tuning

    with (
        open_database(create=False, database_url=database_url, data_dir=data_dir) as (settings, engine),
        mapper(scheduler) as run,
        progress_bars() as progress,
    ):
        report = tuning.tune(
            read_corpus(engine, progress), settings.model, questions=questions, progress=progress, mapper=run
        )
    written = Path(SETTINGS_FILE) if report["changes"] and not dry_run else None
    try:
        if written is not None:
            _write_settings(written, report["changes"])
    except OSError:
        written = None
        raise
    finally:  # a folder that cannot be written to must not cost the result
        if as_json:
            print(json.dumps(report, indent=2))
        else:
            _print_tuning(report, written)
    for variable in (f"FOLDIN_{name.upper()}" for name in report["changes"]):
        if os.environ.get(variable):
            typer.echo(f"{variable} is set, and overrides {SETTINGS_FILE}.", err=True)
