"""uvicorn's HTTP/1.1, with a limit on a request's head, which it would otherwise buffer without end."""

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from foldin import limits
from foldin.errors import TooLarge
from foldin.service import problems

TOO_LARGE = (
    f"the URL and headers are over the limit of {limits.HEAD_BYTES:,} bytes; send a long query by POST"
)


class Protocol(HttpToolsProtocol):
    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # A request gets its cycle when its head is complete.
        if self.scope is None or (self.cycle is not None and self.cycle.scope is self.scope):
            self._head_bytes = 0
        elif not self.transport.is_closing():
            self._head_bytes += len(data)
            if self._head_bytes > limits.HEAD_BYTES:
                self._refuse(TooLarge(TOO_LARGE))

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
