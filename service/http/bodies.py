"""Receiving request bodies within the limits on type, size, time and memory."""

import asyncio
import zlib

from starlette.types import Receive

from foldin import limits
from foldin.errors import InvalidInput, Refused, TooLarge, Unavailable
from foldin.service.http.parsing import SMALL_BYTES
from foldin.service.http.protocol import Protocol
from foldin.service.overload.memory import BodyMemoryLimiter, Upload

Headers = dict[bytes, bytes]

JSON_TYPES = (b"application/json", b"application/merge-patch+json")
INFLATED_AT_ONCE = 2**18


class Bulkhead:
    """What one kind of request may hold at once. Each kind has its own, so that none can starve another."""

    def __init__(self, body_bytes: int) -> None:
        self.memory = BodyMemoryLimiter(body_bytes)
        self.requests = 0

    def check(self) -> None:
        if self.requests > limits.REQUESTS_IN_FLIGHT:
            raise Unavailable(f"more than {limits.REQUESTS_IN_FLIGHT:,} requests are in flight; send fewer")


class Body:
    """One request's body. A large one counts against its bulkhead's memory until it is released."""

    __slots__ = ("_bulkhead", "_connection", "_headers", "_receive", "_upload")

    def __init__(self, bulkhead: Bulkhead, headers: Headers, receive: Receive, connection: Protocol) -> None:
        self._bulkhead, self._headers, self._receive, self._connection = (
            bulkhead,
            headers,
            receive,
            connection,
        )
        self._upload: Upload | None = None

    def refuse(self) -> None:
        if int(self._headers.get(b"content-length", 0)):
            raise InvalidInput("a GET takes no body; put its parameters in the URL, or send a POST")

    async def read(self, limit: int, *, from_tracker: bool = False) -> bytes:
        """Analytics libraries compress their bodies, and `sendBeacon` calls its JSON `text/plain`."""
        declared = int(self._headers.get(b"content-length", 0))
        if not declared and b"transfer-encoding" not in self._headers:
            return b""
        gzipped = from_tracker and self._headers.get(b"content-encoding", b"").lower() == b"gzip"
        self._check_format(from_tracker, gzipped)
        _check_size(declared, limit)
        if not gzipped and (whole := self._connection.take_body(min(limit, SMALL_BYTES))) is not None:
            return whole
        content = bytearray()
        self._bulkhead.requests -= 1  # A sender that stalls must not use up the requests in flight.
        try:
            async with asyncio.timeout(limits.BODY_SECONDS) as timeout:
                await self._receive_into(content, limit, timeout, gzipped)
            if self._upload and self._upload.refusal:
                raise self._upload.refusal
            body = bytes(content)
        except TimeoutError:
            late = Refused(408, f"the body did not arrive within {limits.BODY_SECONDS} seconds")
            raise (self._upload and self._upload.refusal) or late from None
        finally:
            self._bulkhead.requests += 1
            if self._upload:
                self._bulkhead.memory.stop_reading(self._upload)
            content.clear()  # An exception's traceback would keep it until the next collection.
        return body

    async def _receive_into(
        self, content: bytearray, limit: int, timeout: asyncio.Timeout, gzipped: bool
    ) -> None:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 16) if gzipped else None
        more, received = True, 0
        while more or (inflater and inflater.unconsumed_tail):
            if inflater and inflater.unconsumed_tail:
                await asyncio.sleep(0)
                content += _inflate(inflater, inflater.unconsumed_tail)
            else:
                message = await self._receive()
                if message["type"] != "http.request":
                    raise Refused(400, "the connection closed before the body ended")
                more, received = message["more_body"], received + len(message["body"])
                content += _inflate(inflater, message["body"]) if inflater else message["body"]
                del message
            _check_size(max(received, len(content)), limit)
            if len(content) > SMALL_BYTES:
                self._upload = self._upload or Upload(timeout, self._connection.flow.pause_reading)
                unfinished = more or bool(inflater and inflater.unconsumed_tail)
                await self._bulkhead.memory.grow(self._upload, len(content), unfinished)
        if inflater and not inflater.eof:
            raise Refused(400, "the body's gzip is cut short", "Content-Encoding")

    def _check_format(self, any_type: bool, gzipped: bool) -> None:
        """This is also a defence: a web page cannot send JSON's type to another site without asking it."""
        sent = self._headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        if not any_type and sent not in JSON_TYPES:
            raise Refused(415, "send JSON, with the header 'Content-Type: application/json'", "Content-Type")
        if not gzipped and self._headers.get(b"content-encoding", b"identity") != b"identity":
            raise Refused(415, "send the body uncompressed", "Content-Encoding")

    def release(self) -> None:
        if self._upload:
            self._bulkhead.memory.release(self._upload)


def _inflate(inflater: "zlib._Decompress", data: bytes) -> bytes:
    try:
        inflated = inflater.decompress(data, INFLATED_AT_ONCE)
    except zlib.error:
        raise Refused(400, "the body is not valid gzip", "Content-Encoding") from None
    if inflater.unused_data:
        raise Refused(400, "the body goes on after its gzip ends", "Content-Encoding")
    return inflated


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"the body is over the limit of {limit // 2**20} MiB; send less at a time")
