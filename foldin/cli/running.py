"""The commands that keep running."""

import os
import signal
import threading
from contextlib import ExitStack
from typing import Annotated

import typer

from foldin.cli.common import DatabaseUrl, DataDir, check_snapshot_dir, open_database
from foldin.cli.progress import progress_bars

# The trainer runs at a lower priority, so that requests come first on a shared machine.
TRAINER_NICENESS = 10
BUILDS = "foldin.trainer.daemon.builds"

Host = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Where to listen; 127.0.0.1 by default. Any other needs a key."),
]
Port = Annotated[int | None, typer.Option(metavar="N", help="The port; 8000 by default.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="API processes; 1 by default.")]


def up(
    host: Host = None,
    port: Port = None,
    workers: Workers = None,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Run Postgres, the trainer and the API together.

    Whichever dies is started again. Ctrl-C or SIGTERM stops all three.

    \b
    Examples:
      foldin up
      foldin up --data-dir ./shop --port 9000
      foldin up --host 0.0.0.0 --workers 4 --database-url postgresql://foldin@db/shop
    """
    from foldin.cli.stack import open_stack

    with open_stack(
        host=host, port=port, workers=workers, database_url=database_url, data_dir=data_dir
    ) as stack:
        stack.start_api()
        stack.start_trainer()
        stack.supervisor.wait_until(stack.api_is_ready)
        print(f"foldin is ready at {stack.api.base_url} (Ctrl-C stops it)", flush=True)
        stack.supervisor.run_until_stopped()


def demo(port: Port = None, database_url: DatabaseUrl = None, data_dir: DataDir = None) -> None:
    """Run foldin on a real shop's data.

    Loads a year of grocery purchases (84.51°'s Complete Journey) into a data folder of its own, trains
    and serves. A later start finds the data and the model there.

    \b
    Example:
      foldin demo --port 9000
    """
    from foldin.cli.demo import run_demo

    run_demo(port=port, database_url=database_url, data_dir=data_dir)


def serve(
    host: Host = None,
    port: Port = None,
    workers: Workers = None,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Run the API alone.

    Any number can share one database, on any hosts.

    \b
    Example:
      foldin serve --host 0.0.0.0 --workers 4 --database-url postgresql://foldin@db/shop
    """
    from foldin.cli.addresses import check_port
    from foldin.service import server
    from foldin.settings import load_settings

    check_port(load_settings(host=host, port=port))
    with open_database(
        host=host, port=port, workers=workers, database_url=database_url, data_dir=data_dir
    ) as (settings, engine):
        engine.dispose()
        check_snapshot_dir(settings)
        server.serve(settings)


def train(
    once: Annotated[bool, typer.Option("--once", help="Learn what is stored, then exit.")] = False,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Begin with a new model.")] = False,
    database_url: DatabaseUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Run the trainer alone.

    Of several on one database, one leads and the others stand by.

    \b
    Examples:
      foldin train --database-url postgresql://foldin@db/shop
      foldin train --once --from-scratch
    """
    from foldin.system.worker import ChildWorker

    if not once:
        os.nice(TRAINER_NICENESS)  # before any thread or child starts, since each keeps its own
    stop, child = threading.Event(), ChildWorker(BUILDS)
    with ExitStack() as stack:
        stack.callback(child.kill)
        child.start()  # so that its imports run beside ours

        from foldin.system.logs import configure_logging
        from foldin.trainer.daemon.jobs import tune_process
        from foldin.trainer.daemon.loop import run_trainer

        settings, engine = stack.enter_context(open_database(database_url=database_url, data_dir=data_dir))
        check_snapshot_dir(settings)
        configure_logging(settings)
        tune_process()
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        progress = stack.enter_context(progress_bars())
        run_trainer(
            engine, settings, once=once, from_scratch=from_scratch, stop=stop, progress=progress, child=child
        )
    if once and stop.is_set():
        raise typer.Exit(128 + signal.SIGTERM)
