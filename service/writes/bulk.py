"""Child processes that parse, validate and store large batches.

In a thread that work would hold the GIL for tens of milliseconds at a time, and every ranking would wait.
A child reads one line of settings, then for each batch a line with its kind and size, then its body.
It answers each with one line, and exits when its input closes.
"""

import asyncio
import json
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from typing import Any

from sqlalchemy import Engine

from foldin.errors import Unavailable
from foldin.schemas.weights import Weights
from foldin.service.http.problems import Refused, problem_of
from foldin.service.state.database import LONG_SECONDS, Database
from foldin.service.writes.batches import Kind, RecordBatch
from foldin.settings import Settings
from foldin.store import connect, transaction

# With two, one validates while the other waits for Postgres.
MOST_CHILDREN = 2


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


class Child:
    """Started by its first batch, and again after it has died."""

    def __init__(self, settings: Settings) -> None:
        self._greeting = _line([settings.database_url, settings.type_weights, settings.rating_threshold])
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, kind: Kind, body: bytes) -> Any:
        head, process = _line([kind, len(body)]), self._process
        if process is None or process.poll() is not None:
            command = [sys.executable, "-P", "-m", __name__]
            process = self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            head = self._greeting + head
        assert process.stdin is not None
        assert process.stdout is not None
        with suppress(BrokenPipeError):
            process.stdin.writelines([head, body])
            process.stdin.flush()
        if not (reply := process.stdout.readline()):
            process.wait()
            raise Unavailable("storing was interrupted; the batch may or may not be stored, so send it again")
        return json.loads(reply)

    def kill(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()


class BulkWriter:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._children = [Child(settings) for _ in range(min(settings.threads, MOST_CHILDREN))]
        self._idle: asyncio.LifoQueue[Child] = asyncio.LifoQueue()
        for child in self._children:
            self._idle.put_nowait(child)

    async def store(self, kind: Kind, body: bytes) -> Any:
        child = await self._idle.get()
        try:
            reply = await self._database.watched(lambda: child.ask(kind, body), child.kill, LONG_SECONDS)
        finally:
            self._idle.put_nowait(child)
        if "traceback" in reply:
            raise RuntimeError(reply["traceback"])
        if problem := reply.get("problem"):
            raise Refused(problem["status"], problem["detail"], problem.get("field"))
        return reply["answer"]

    def close(self) -> None:
        for child in self._children:
            child.kill()


def _reply(engine: Engine, weights: Weights, kind: Kind, body: bytes) -> dict[str, Any]:
    try:
        batch = RecordBatch(kind, body)
        with transaction(engine) as conn:
            return {"answer": batch.store(conn, weights)}
    except Exception as error:
        problem = problem_of(error)
        return {"traceback": traceback.format_exc()} if problem["status"] == 500 else {"problem": problem}


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group, while the parent still drains
        signal.signal(number, signal.SIG_IGN)
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    url, type_weights, rating_threshold = json.loads(source.readline())
    engine, weights = connect(url, 1), Weights(type_weights, rating_threshold)
    with suppress(BrokenPipeError):
        while head := source.readline():
            kind, size = json.loads(head)
            sink.write(_line(_reply(engine, weights, kind, source.read(size))))
            sink.flush()


if __name__ == "__main__":
    main()
