"""Load from wrk, against any HTTP server."""

import json
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

FRESH = "@" * 16  # in a request, this becomes text that no other request has had
CONNECTIONS = 32
# At a set rate each connection rests about this long, so a pause in the server holds few requests back.
REST_SECONDS = 0.1
# Those many connections are opened this long before they are used, so that latency leaves out their opening.
OPENING_SECONDS = 0.5


class Result(NamedTuple):
    requests: int
    seconds: float
    failed: int
    p50: float  # milliseconds
    p99: float
    slowest: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


def get(path: str, query: Mapping[str, Any]) -> str:
    spelt = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in query.items()}
    return f"{path}?{urlencode(spelt, doseq=True)}\t"


def post(path: str, body: object) -> str:
    return f"{path}\t{json.dumps(body)}"


class Load:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def result(self) -> Result:
        """Waits for the end. A failed request spoils a measurement, so it is an error."""
        result = Result(**json.loads(self._process.communicate()[0].splitlines()[-1]))
        if result.failed:
            raise RuntimeError(f"{result.failed:,} of {result.requests:,} requests failed")
        return result

    def stop(self) -> Result:
        self._process.send_signal(signal.SIGINT)
        return self.result()


@contextmanager
def loading(
    url: str,
    requests: Sequence[str],
    seconds: int,
    *,
    rate: float | None = None,
    connections: int = CONNECTIONS,
    rest_seconds: float = REST_SECONDS,
) -> Iterator[Load]:
    """Send the requests round and round, as fast as they are answered or at about `rate` a second."""
    if rate:
        connections = max(1, round(rate * rest_seconds))
    rest, opening = (1000 * connections / rate, 1000 * OPENING_SECONDS) if rate else (0, 0)
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("\n".join(requests))
        file.flush()
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s"]
        script = ["-s", str(Path(__file__).with_suffix(".lua")), url, "--", file.name, str(rest)]
        command = ["wrk", *options, *script, secrets.token_hex(4), str(connections), str(opening)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield Load(process)
            finally:
                process.kill()


def run(url: str, requests: Sequence[str], seconds: int, **options: Any) -> Result:
    with loading(url, requests, seconds, **options) as load:
        return load.result()
