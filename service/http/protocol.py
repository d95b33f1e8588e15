"""uvicorn's HTTP/1.1, with three repairs and one saving.

It would buffer a request's head without end, and wait for ever on a peer that falls silent in one. It would
also drop the body of a request that offers an upgrade, as Java's HttpClient and `curl --http2` do unasked.
And it would send each answer's head and body apart, which wakes the client twice.
"""

import asyncio
import sys

from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from foldin import limits
from foldin.errors import TooLarge
from foldin.service.http import problems

TOO_LARGE = (
    f"the URL and headers are over the limit of {limits.HEAD_BYTES:,} bytes; send a long query by POST"
)


class JoinedWrites:
    """A transport that sends what one turn of the loop writes as one piece."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self.is_closing = transport, loop, transport.is_closing
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> None:
        if not self._pieces:
            self._loop.call_soon(self.flush)
        self._pieces.append(data)

    def flush(self) -> None:
        if self._pieces:
            data, self._pieces = b"".join(self._pieces), []
            if not self.is_closing():
                self._transport.write(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Protocol(HttpToolsProtocol):
    transport: JoinedWrites  # type: ignore[assignment]
    _head_bytes = 0
    _body_start: int | None = None  # in the bytes last received, of a request that offers an upgrade

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = JoinedWrites(transport, self.loop)
        self._close_if_silent()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A peer that has only stopped sending still gets its answer. False closes the transport."""
        self.transport.flush()
        if self.cycle is None or self.cycle.more_body or self.cycle.response_complete:
            return False
        self.cycle.keep_alive = False
        return True

    def _close_if_silent(self) -> None:
        """uvicorn sets this timer only after an answer, and any byte cancels it."""
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        while self._body_start is not None:
            data, self._body_start = self._plain_head() + data[self._body_start :], None
            self.parser = HttpRequestParser(self)
            super().data_received(data)
        if self.cycle is None or self.cycle.response_complete:
            self._close_if_silent()
        # A request gets its cycle when its head is complete.
        if self.scope is None or (self.cycle is not None and self.cycle.scope is self.scope):
            self._head_bytes = 0
        elif not self.transport.is_closing():
            self._head_bytes += len(data)
            if self._head_bytes > limits.HEAD_BYTES:
                self._refuse(TooLarge(TOO_LARGE))

    def _should_upgrade(self) -> bool:
        """Makes uvicorn hand any offer to `handle_websocket_upgrade`, with the request not yet begun."""
        return self.scope["method"] != "CONNECT"

    def handle_websocket_upgrade(self) -> None:
        offer = sys.exception()
        assert isinstance(offer, HttpParserUpgrade)
        self._body_start = offer.args[0]

    def _plain_head(self) -> bytes:
        """The request's head without its offer, which a server may ignore (RFC 9110, §7.8)."""
        method, version = self.scope["method"].encode(), self.scope["http_version"].encode()
        headers = (b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(headers))

    def send_400_response(self, msg: str) -> None:
        too_long = len(getattr(self, "url", b"")) > limits.HEAD_BYTES
        self._refuse(TooLarge(TOO_LARGE) if too_long else problems.Refused(400, "this is not valid HTTP/1.1"))

    def _refuse(self, error: Exception) -> None:
        problem = problems.problem_of(error)
        content = problems.encoded(problem)
        head = (
            f"content-type: {problems.MEDIA_TYPE}\r\ncontent-length: {len(content)}\r\nconnection: close\r\n"
        )
        self.transport.write(STATUS_LINE[problem["status"]] + head.encode() + b"\r\n" + content)
        self.transport.close()
