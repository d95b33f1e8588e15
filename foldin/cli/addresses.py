"""Where the API listens."""

import errno
import socket
import time

from foldin.errors import FoldinError
from foldin.settings import Settings

PORT_PATIENCE_SECONDS = 1
WILDCARD_HOSTS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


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
                    f"port {settings.port} is already in use; stop what uses it, or pass another --port"
                ) from error
        time.sleep(0.1)
