"""`foldin up`, filled with a real shop's data."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from sqlalchemy import Connection, Engine

from foldin.cli.progress import progress_bars
from foldin.cli.stack import Stack, open_stack
from foldin.errors import Conflict, RejectedModel, Unavailable
from foldin.progress import quiet
from foldin.settings import load_settings
from foldin.store import log, transaction
from foldin.store.notes import get_note, put_note
from foldin.store.training import read_training, request_retrain
from foldin.system.worker import ChildWorker
from foldin.trainer.daemon.failures import keeps_failing

NOTE = "demo"
HOUSEHOLD = "1228"
HOT_DOG_BUNS = "1098066"
SHOWN = {"fields": ["title", "category"]}
PLACEMENTS: dict[str, dict[str, Any]] = {
    "home": {
        "ranking": "recommend",
        "params": {"n": 12, "max_per": {"category": 2}, **SHOWN},
        "rotate": True,
        "explore": 0.1,
    },
    "product-page": {"ranking": "similar", "params": {"n": 6, **SHOWN}},
    "cart": {"ranking": "together", "params": {"n": 4, **SHOWN}},
    "buy-it-again": {"ranking": "again", "params": {"n": 8, **SHOWN}},
}


def run_demo(port: int | None, database_url: str | None, data_dir: Path | None) -> None:
    settings = load_settings(data_dir=data_dir)
    given = settings.model_fields_set
    with open_stack(
        host="127.0.0.1",
        port=port,
        database_url=database_url or (None if data_dir else settings.database_url),
        data_dir=settings.data_dir if "data_dir" in given else settings.data_dir.with_name("demo"),
        log_level=None if "log_level" in given else "warning",
    ) as stack:
        loaded = _claim(stack.engine)
        stack.start_api()  # it compiles its kernels while the data loads
        if not loaded:
            _load(stack)
        with transaction(stack.engine) as conn:
            if read_training(conn).generation is None:  # an earlier attempt may have failed
                request_retrain(conn)
        stack.start_trainer()
        stack.supervisor.wait_until(lambda: _serves_a_model(stack))
        print(_welcome(stack), flush=True)
        stack.supervisor.run_until_stopped()


def _claim(engine: Engine) -> bool:
    """Whether the demo's data is all there. Refuses a database that holds anyone else's."""
    with transaction(engine) as conn:
        if (loaded := get_note(conn, NOTE)) is None:
            if any(log.head(conn)[1]):
                raise Conflict("this database already holds data; give the demo an empty database or folder")
            put_note(conn, NOTE, False)
    return bool(loaded)


def _load(stack: Stack) -> None:
    from foldin.cli import demo_data
    from foldin.trainer.daemon.builds import compile_kernels
    from foldin.trainer.daemon.jobs import BackgroundJob

    source = demo_data.data_folder()
    print("Loading Complete Journey, a year of grocery purchases published by 84.51°.", flush=True)
    started = time.monotonic()
    # The trainer must not start on half of the data, but its kernels can be compiled meanwhile.
    child = ChildWorker(compile_kernels.__module__)
    compiler = BackgroundJob(compile_kernels, quiet, child)
    try:
        with progress_bars() as draw:

            def progress(stage: str, done: int, total: int) -> None:
                stack.supervisor.check_signals()
                draw(stage, done, total)

            demo_data.load(stack.engine, stack.settings, source, progress)
            with transaction(stack.engine) as conn:
                save_placements(conn)  # only with the data, so that a restart keeps the user's edits
                put_note(conn, NOTE, True)
                purchases = log.head(conn)[1].stored
            print(f"Loaded {purchases:,} purchases in {time.monotonic() - started:.0f} s.", flush=True)
            draw("compiling, this once", 0, None)
            stack.supervisor.wait_until(compiler.outcome.done)
    finally:
        child.kill()
    print("Training a model.", flush=True)


def save_placements(conn: Connection) -> None:
    from foldin.placements.plans import checked
    from foldin.schemas.placements import Definition
    from foldin.store.placements.definitions import save_placement

    for name, fields in PLACEMENTS.items():
        save_placement(conn, name, checked(Definition(fallback="popular", **fields)))


def _serves_a_model(stack: Stack) -> bool:
    with suppress(httpx.TransportError, Unavailable):
        with transaction(stack.engine) as conn:
            training = read_training(conn)
        if training.generation is None:
            if (training.rejection and not training.generation_due) or keeps_failing(training):
                raise RejectedModel(f"the demo's model could not be trained: {training.error}")
            return False
        # If the user has set keys, we take the trainer's word for it.
        model = stack.api.get("/model")
        return stack.api_is_ready() and (model.status_code == 401 or bool(model.json().get("generation")))
    return False


def _welcome(stack: Stack) -> str:
    url = stack.api.base_url
    curl = 'curl -H "Authorization: Bearer $FOLDIN_API_KEY"' if stack.settings.api_key else "curl"
    return f"""
foldin is ready. What a household might buy next, what is like hot dog buns, and what goes with them:

  {curl} '{url}/recommend?user_id={HOUSEHOLD}&n=5&fields=title'
  {curl} '{url}/similar?item_id={HOT_DOG_BUNS}&n=5&fields=title'
  {curl} '{url}/together?item_ids={HOT_DOG_BUNS}&n=5&fields=title'

The console is at {url}, with placements for a home page, a product page, a cart and "buy it again".
The API's reference is at {url}/docs. Ctrl-C stops the demo."""
