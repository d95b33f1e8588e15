"""Servers and commands in processes of their own."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx
import psutil


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int  # resident, with its child processes


@contextmanager
def started(*arguments: str, probe: str, environment: Mapping[str, str] = os.environ) -> Iterator[str]:
    """Run a Python module with `--port`, and yield its URL once `probe` answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, command = f"http://127.0.0.1:{port}", [sys.executable, "-m", *arguments, "--port", str(port)]
    with subprocess.Popen(command, stdout=sys.stderr, env=environment) as process:
        try:
            with httpx.Client(trust_env=False, timeout=None) as client:
                while process.poll() is None:
                    with suppress(httpx.TransportError):
                        if client.get(url + probe).is_success:
                            break
                    time.sleep(0.1)
                else:
                    raise SystemExit(f"{arguments[0]} did not start")
            yield url
        finally:
            process.terminate()


def run_foldin(
    *arguments: object,
    environment: Mapping[str, str] = os.environ,
    meanwhile: Callable[[], None] | None = None,
) -> Usage:
    """Run a command to its end. `meanwhile` is called about twenty times a second."""
    command = [sys.executable, "-m", "foldin", *map(str, arguments)]
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=sys.stderr, env=environment) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = process, *process.children(recursive=True)
                peak = max(peak, sum(each.memory_info().rss for each in family))
            if meanwhile:
                meanwhile()
            time.sleep(0.05)
        if process.returncode:
            raise SystemExit(f"foldin {arguments[0]} failed")
    return Usage(time.perf_counter() - began, peak)
