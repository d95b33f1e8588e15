"""Listening on a port, with one worker or several. The parent of several stays light: it loads no model."""

import errno
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from foldin.errors import FoldinError
from foldin.service.state import worker_group
from foldin.settings import Settings
from foldin.system.logs import configure_logging

BACKLOG = 2_048
DRAIN_SECONDS = 15
# Longer than clients and proxies keep an idle connection, so that it is never closed as they reuse it.
KEEP_ALIVE_SECONDS = 75
# Each time the event loop lets go of the GIL, a busy thread may keep it this long. The default is 5 ms.
SWITCH_SECONDS = 0.0005
# A worker that imports or compiles on a busy machine is slow to answer its parent, not hung.
WORKER_SILENCE_SECONDS = 60


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"port {port} is already in use; stop what uses it, or choose another with --port"
        else:
            message = f"cannot listen on {host}, port {port}: {error.strerror}; check --host and --port"
        raise FoldinError(message) from error


def configuration(create_app: Callable[[], ASGIApp], workers: int = 1) -> uvicorn.Config:
    return uvicorn.Config(
        create_app,
        factory=True,
        workers=workers,
        loop="uvloop",
        http="foldin.service.http.protocol:Protocol",
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        timeout_worker_healthcheck=WORKER_SILENCE_SECONDS,
    )


def _worker(settings: Settings) -> ASGIApp:
    from threadpoolctl import threadpool_limits

    from foldin.service.app import create_app
    from foldin.service.service import Service

    configure_logging(settings)
    worker_group.stop_with_parent()
    sys.setswitchinterval(SWITCH_SECONDS)
    threadpool_limits(1)  # BLAS's threads spin after each call, on the cores that other workers need
    return create_app(Service(settings, worker_group.stop_this_worker))


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests in flight and return."""
    configure_logging(settings)
    config = configuration(partial(_worker, settings), settings.workers)
    with listen(settings.host, settings.port) as listener:
        if settings.workers > 1:
            with worker_group.shared_folder():
                Multiprocess(config, [listener]).run()
        else:
            # uvicorn raises the signal again once it has drained; the caller has its own things to close.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
