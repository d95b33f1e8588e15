"""Postgres, the API and the trainer together, as `up` and `demo` run them."""

import errno
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx
from sqlalchemy import Engine

from foldin.cli.common import open_database
from foldin.cli.supervisor import Supervisor, supervising
from foldin.errors import FoldinError
from foldin.settings import Settings, load_settings

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
API_GRACE_SECONDS = 20
# The trainer loses nothing by being killed: what it has not saved, it learns again from the log.
TRAINER_GRACE_SECONDS = 3
PORT_PATIENCE_SECONDS = 1
WILDCARD_HOSTS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass
class Stack:
    settings: Settings
    engine: Engine
    supervisor: Supervisor
    environment: dict[str, str]
    api: httpx.Client

    def start_api(self) -> None:
        self.supervisor.start("serve", self.environment, API_GRACE_SECONDS)

    def start_trainer(self) -> None:
        self.supervisor.start("train", self.environment, TRAINER_GRACE_SECONDS)

    def api_is_ready(self) -> bool:
        with suppress(httpx.TransportError):
            return self.api.get("/readyz").is_success
        return False


@contextmanager
def open_stack(**flags: Any) -> Iterator[Stack]:
    """Yield a stack with only Postgres started. A signal to stop ends the block quietly."""
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt_once)
    with suppress(KeyboardInterrupt):
        check_port(load_settings(**flags))
        with (
            open_database(**flags) as (settings, engine),
            supervising() as supervisor,
            httpx.Client(base_url=local_url(settings), trust_env=False) as api,
        ):
            # Variables rather than flags, which would show the database's password in `ps`.
            given = flags | {"database_url": settings.database_url}
            environment = {f"FOLDIN_{name.upper()}": str(value) for name, value in given.items() if value}
            yield Stack(settings, engine, supervisor, environment, api)


def _interrupt_once(*_: object) -> None:
    """A signal may come twice, directly and through `uv run`; the second must not cut the stop short."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def local_url(settings: Settings) -> str:
    host = WILDCARD_HOSTS.get(settings.host, settings.host)
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def check_port(settings: Settings) -> None:
    """Fail before anything is started. An API that has just been killed gets a moment to let go."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    deadline = time.monotonic() + PORT_PATIENCE_SECONDS
    while True:
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((settings.host, settings.port))
            return
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise FoldinError(
                    f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}; "
                    "check --host and --port"
                ) from error
            if time.monotonic() > deadline:
                raise FoldinError(
                    f"port {settings.port} is already in use; stop what uses it, or choose another with --port"
                ) from error
        time.sleep(0.1)
