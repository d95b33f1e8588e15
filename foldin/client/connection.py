"""Sending requests, with retries and errors."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any, Self

import httpx

from foldin.client.encoding import batches
from foldin.client.parameters import Record
from foldin.errors import FoldinError

PASSING_STATUSES = (408, 429, 502, 503, 504)
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 5.0
LOOPBACK = ("127.0.0.1", "localhost", "::1")


class RequestFailed(FoldinError):
    """The service refused a request, or could not be reached: then `status` is None.

    The message is the server's cause. Of a long write, the first `stored` records are stored, and `field`
    counts from the start of all of them.
    """

    def __init__(
        self, message: str, field: str | None = None, status: int | None = None, request_id: str | None = None
    ) -> None:
        super().__init__(message, field)
        self.status, self.request_id, self.stored = status, request_id, 0

    @classmethod
    def of(cls, response: httpx.Response) -> Self:
        if response.headers.get("content-type") == "application/problem+json":
            problem = response.json()
        else:  # from a proxy
            problem = {"detail": f"{response.status_code} {response.reason_phrase}: {response.text[:200]}"}
        return cls(problem["detail"], problem.get("field"), response.status_code, problem.get("request_id"))

    def after(self, stored: int) -> None:
        self.stored = stored
        if self.field and (index := re.match(r"\[(\d+)\]", self.field)):
            shifted = f"[{int(index[1]) + stored}]"
            self.args = (re.sub(rf"(^|; ){re.escape(index[0])}", rf"\g<1>{shifted}", str(self)),)
            self.field = shifted + self.field[index.end() :]


class Connection:
    """What `Client` is built on."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", key: str | None = None, *, retries: int = 5, **options: Any
    ) -> None:
        if httpx.URL(url).scheme not in ("http", "https"):
            raise ValueError("the URL must start with http:// or https://")
        options.setdefault("timeout", 60)
        options.setdefault("trust_env", httpx.URL(url).host not in LOOPBACK)  # no proxy for loopback
        self._http = httpx.Client(base_url=url, **options)
        if key:
            self._http.headers["Authorization"] = f"Bearer {key.strip()}"
        self._retries = retries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _pages(self, path: str, member: str, n: int) -> Iterator[Any]:
        offset = 0
        while offset is not None:
            page = self._request("GET", path, params={"n": n, "offset": offset})
            yield from page[member]
            offset = page["next_offset"]

    def _store(
        self, path: str, records: Iterable[Record], method: str = "POST", **totals: int
    ) -> dict[str, int]:
        """Each batch is stored whole or not at all, and in order."""
        stored = 0
        for batch in batches(records):
            try:
                answer = self._request(method, path, f"[{','.join(batch)}]")
            except RequestFailed as error:
                error.after(stored)
                raise
            stored += len(batch)
            totals = {name: total + answer[name] for name, total in totals.items()}
        return totals

    def _request(self, method: str, path: str, body: str | None = None, params: Any = None) -> Any:
        for attempt in range(self._retries):
            try:
                return self._attempt(method, path, body, params)
            except RequestFailed as error:
                if error.status not in (None, *PASSING_STATUSES):
                    raise
            time.sleep(min(FIRST_PAUSE_SECONDS * 2**attempt, LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1))
        return self._attempt(method, path, body, params)

    def _attempt(self, method: str, path: str, body: str | None = None, params: Any = None) -> Any:
        headers = {} if body is None else {"Content-Type": "application/json"}
        try:
            response = self._http.request(method, path, content=body, params=params, headers=headers)
        except httpx.TransportError as error:
            address = self._http.base_url.netloc.decode()
            raise RequestFailed(f"cannot reach foldin at {address}: {error!r}") from error
        if not response.is_success:
            raise RequestFailed.of(response)
        return response.json() if response.content else None
