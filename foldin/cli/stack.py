"""Postgres, the API and the trainer together, as `up` and `demo` run them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx
from sqlalchemy import Engine

from foldin.cli.addresses import check_port, local_url
from foldin.cli.common import open_database
from foldin.settings import Settings, load_settings
from foldin.system.supervisor import Stopped, Supervisor

API_GRACE_SECONDS = 20
# The trainer loses nothing by being killed: what it has not saved, it learns again from the log.
TRAINER_GRACE_SECONDS = 5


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
    supervisor = Supervisor()
    check_port(load_settings(**flags))
    with (
        suppress(Stopped),
        open_database(**flags) as (settings, engine),
        closing(supervisor),
        httpx.Client(base_url=local_url(settings), trust_env=False) as api,
    ):
        # The children get variables, because flags would show the database's password in `ps`.
        given = flags | {"database_url": settings.database_url}
        environment = {f"FOLDIN_{name.upper()}": str(value) for name, value in given.items() if value}
        yield Stack(settings, engine, supervisor, environment, api)
