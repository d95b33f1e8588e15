"""uvicorn's HTTP/1.1, with bounds on what a peer can make it hold.

On its own, uvicorn buffers a request's head and pipelined requests without end, and waits for ever on a peer
that stops sending or reading. It drops the body of a request that offers an upgrade, as Java's HttpClient and
`curl --http2` do unasked. It also sends each answer's head and body apart, which wakes the client twice,
and it sets and cancels a timer for each request.
"""

import asyncio
import sys
from typing import Any

from httptools import HttpParserUpgrade, HttpRequestParser
from starlette.types import Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from foldin import limits
from foldin.errors import Refused, TooLarge
from foldin.service.http import problems
from foldin.service.overload.connections import Connections

TOO_LARGE = (
    f"the URL and headers are over the limit of {limits.HEAD_BYTES:,} bytes or {limits.HEADERS} headers; "
    "send a long query by POST"
)
# A peer that has closed its connection looks like one that has only stopped sending, and still reads.
HALF_CLOSED_SECONDS = 0.25

_header_line = b"%s: %s\r\n".__mod__


def _message(first_line: bytes, headers: list[tuple[bytes, bytes]], content: bytes = b"") -> bytes:
    return b"".join([first_line, *map(_header_line, headers), b"\r\n", content])


def content_headers(media_type: str, content: bytes) -> list[tuple[bytes, bytes]]:
    return [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(content))]


class JoinedWrites:
    """A transport that sends what one turn of the loop writes as one piece."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self.is_closing = transport, loop, transport.is_closing
        self._pieces: list[bytes] = []
        self.last_size = 0

    def write(self, data: bytes) -> None:
        if not self._pieces:
            self._loop.call_soon(self.flush)
        self._pieces.append(data)

    def flush(self) -> None:
        if self._pieces:
            data, self._pieces = b"".join(self._pieces), []
            if not self.is_closing():
                self.last_size = len(data)
                self._transport.write(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()
        if self._transport.get_write_buffer_size():  # Closing waits for the peer to read the rest.
            self._loop.call_later(limits.SEND_SECONDS, self._transport.abort)


class Protocol(HttpToolsProtocol):
    transport: JoinedWrites  # type: ignore[assignment]
    _served: RequestResponseCycle  # Its answer is next. `cycle` is a later one if requests are pipelined.
    answered = False
    _head_bytes = 0
    _pipeline_full = False
    _body_start: int | None = None  # in the bytes last received, of a request that offers an upgrade

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = JoinedWrites(transport, self.loop)
        self._socket = transport
        self.gone: asyncio.Future[None] = self.loop.create_future()
        self._all: Connections = self.app_state["connections"]
        self._all.add(self)
        self.app_state = {"connection": self}  # Each request's scope gets a copy.
        self._active_at = self.loop.time()
        self._close_if_silent()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._silence_check.cancel()
        self._all.remove(self)
        self._mark_gone()
        self.pipeline.clear()
        self.discard_body()

    def abort(self) -> None:
        self._socket.abort()

    def _mark_gone(self) -> None:
        if not self.gone.done():
            self.gone.set_result(None)

    def awaits_answer(self) -> bool:
        cycle = self.cycle
        return cycle is not None and not (
            cycle.more_body or cycle.response_complete or self.flow.write_paused
        )

    def discard_body(self) -> None:
        """Frees what has arrived of a body that will never be read."""
        if self.cycle and (self.cycle.response_complete or self.cycle.disconnected):
            self.cycle.body = bytearray()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._all.blocked(self, self.transport.last_size)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._all.drained(self)

    def on_headers_complete(self) -> None:
        """An exception here stops the parser, and uvicorn then calls `send_400_response`."""
        self._pipeline_full = len(self.pipeline) >= limits.PIPELINED_REQUESTS
        if self._pipeline_full or len(self.headers) > limits.HEADERS:
            raise TooLarge(TOO_LARGE)
        super().on_headers_complete()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A peer that has only stopped sending still gets its answer. False closes the transport."""
        self.transport.flush()
        if self.cycle is None or self.cycle.more_body or self.cycle.response_complete:
            return False
        self.cycle.keep_alive = False
        self.loop.call_later(HALF_CLOSED_SECONDS, self._mark_gone)
        return True

    def _close_if_silent(self) -> None:
        """Closes a connection that has been silent between requests, or in the middle of a head."""
        left = float(self.timeout_keep_alive)
        if self.cycle is None or self.cycle.response_complete:
            left -= self.loop.time() - self._active_at
        self._silence_check = self.loop.call_later(left, self._close_if_silent)
        if left <= 0:
            self._silence_check.cancel()
            self.transport.close()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._served = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        self._active_at = self.loop.time()
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def take_body(self, most: int) -> bytes | None:
        """The body of the request being served, if all of it has arrived and it is no longer than this."""
        cycle = self._served
        if cycle.more_body or cycle.disconnected or len(cycle.body) > most:
            return None
        body, cycle.body = bytes(cycle.body), bytearray()
        return body

    async def answer(
        self, send: Send, status: int, headers: list[tuple[bytes, bytes]], content: bytes
    ) -> None:
        """Sends a whole answer. `headers` must be valid, and must give the content's length.

        The usual answer skips ASGI's messages and their checks. One that middleware would change does not.
        """
        cycle = self._served
        if (
            send == cycle.send
            and cycle.keep_alive
            and cycle.scope["method"] != "HEAD"
            and not self.flow.write_paused
        ):
            self.transport.write(_message(STATUS_LINE[status], cycle.default_headers + headers, content))
            cycle.response_started = cycle.response_complete = True
            self.on_response_complete()
        else:
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": content})

    def data_received(self, data: bytes) -> None:
        if self._pipeline_full:
            return
        self._all.heard_from(self)
        self._active_at = self.loop.time()
        super().data_received(data)
        while self._body_start is not None:
            data, self._body_start = self._plain_head() + data[self._body_start :], None
            self.parser = HttpRequestParser(self)
            super().data_received(data)
        # A request gets its cycle when its head is complete.
        if self.scope is None or (self.cycle is not None and self.cycle.scope is self.scope):
            self._head_bytes = 0
        elif not (self._pipeline_full or self.transport.is_closing()):
            self._head_bytes += len(data)
            if self._head_bytes > limits.HEAD_BYTES or len(self.headers) > limits.HEADERS:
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
        headers = [header for header in self.headers if header[0] != b"upgrade"]
        return _message(b"%s %s HTTP/%s\r\n" % (method, self.url, version), headers)

    def send_400_response(self, msg: str) -> None:
        if self._pipeline_full:
            # The queued requests are answered, and the peer must repeat the rest.
            self.cycle.keep_alive = False
            return
        too_long = (
            len(getattr(self, "url", b"")) > limits.HEAD_BYTES or len(self.headers or ()) > limits.HEADERS
        )
        self._refuse(TooLarge(TOO_LARGE) if too_long else Refused(400, "this is not valid HTTP/1.1"))

    def _refuse(self, error: Exception) -> None:
        problem = problems.problem_of(error)
        content = problems.encoded(problem)
        headers = [*content_headers(problems.MEDIA_TYPE, content), (b"connection", b"close")]
        self.transport.write(_message(STATUS_LINE[problem["status"]], headers, content))
        self.transport.close()
