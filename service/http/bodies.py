"""Receiving request bodies within the limits on type, size, time and total memory."""

import asyncio
from contextlib import suppress

from starlette.types import Receive

from foldin import limits
from foldin.errors import InvalidInput, TooLarge, Unavailable
from foldin.service.http.parsing import SMALL_BYTES
from foldin.service.http.problems import Refused

Headers = dict[bytes, bytes]

JSON_TYPES = (b"application/json", b"application/merge-patch+json")
ROOM_SECONDS = 30


class BodyMemoryLimiter:
    """The memory for large bodies. One that must wait is left unread, which holds its sender back."""

    def __init__(self) -> None:
        self._free = limits.BODY_BYTES_IN_FLIGHT
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    async def take(self, size: int) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(ROOM_SECONDS), self._queue:
                while size > self._free:
                    self._freed.clear()
                    await self._freed.wait()
                self._free -= size
                return
        raise Unavailable("too many large requests are in flight; send fewer at once")

    def give_back(self, size: int) -> None:
        self._free += size
        self._freed.set()


class Body:
    """One request's body, which keeps its share of the room until it is released."""

    __slots__ = ("_headers", "_receive", "_room", "_taken")

    def __init__(self, room: BodyMemoryLimiter, headers: Headers, receive: Receive) -> None:
        self._room, self._headers, self._receive, self._taken = room, headers, receive, 0

    def refuse(self) -> None:
        if int(self._headers.get(b"content-length", 0)):
            raise InvalidInput("a GET takes no body; put its parameters in the URL, or send a POST")

    async def read(self, limit: int) -> bytes:
        declared = int(self._headers.get(b"content-length", 0))
        if not declared and b"transfer-encoding" not in self._headers:
            return b""
        self._check_type()
        _check_size(declared, limit)
        parts: list[bytes] = []
        size, more = 0, True
        with suppress(TimeoutError):
            async with asyncio.timeout(limits.BODY_SECONDS):
                while more:
                    if max(size, declared) > SMALL_BYTES and not self._taken:
                        # A query waits in its parsed form, so the largest counts as the largest batch does.
                        share = (declared or limit) * limits.BODY_BYTES // limit
                        await self._room.take(share)
                        self._taken = share
                    message = await self._receive()
                    if message["type"] != "http.request":
                        raise Refused(400, "the connection closed before the body ended")
                    parts.append(message["body"])
                    size, more = size + len(parts[-1]), message["more_body"]
                    _check_size(size, limit)
                return b"".join(parts)
        raise Refused(408, f"the body did not arrive within {limits.BODY_SECONDS} seconds")

    def _check_type(self) -> None:
        """Also a defence: a web page cannot send JSON's type to another site without asking it first."""
        if self._headers.get(b"content-type", b"").partition(b";")[0].strip().lower() not in JSON_TYPES:
            raise Refused(415, "send JSON, with the header 'Content-Type: application/json'", "Content-Type")
        if self._headers.get(b"content-encoding", b"identity") != b"identity":
            raise Refused(415, "send the body uncompressed", "Content-Encoding")

    def release(self) -> None:
        if self._taken:
            self._room.give_back(self._taken)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"the body is over the limit of {limit // 2**20} MiB; send less at a time")
