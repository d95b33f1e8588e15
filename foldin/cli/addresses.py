"""Where the API listens."""

import time
from contextlib import suppress

from foldin.errors import FoldinError
from foldin.service.server import listen
from foldin.settings import Settings

PORT_WAIT_SECONDS = 1
WILDCARD_HOSTS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def local_url(settings: Settings) -> str:
    host = WILDCARD_HOSTS.get(settings.host, settings.host)
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def check_port(settings: Settings) -> None:
    """Fail before anything is started. An API that has just been killed gets a moment to free the port."""
    deadline = time.monotonic() + PORT_WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(FoldinError), listen(settings.host, settings.port):
            return
        time.sleep(0.1)
    listen(settings.host, settings.port).close()
