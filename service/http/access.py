"""Checks a request's key. While no key is set, only programs and pages of this machine are answered."""

import hashlib
import ipaddress
import re
import secrets
from enum import IntEnum
from hmac import compare_digest
from typing import NamedTuple

from sqlalchemy import Connection

from foldin.errors import Unavailable
from foldin.service.http.bodies import Headers
from foldin.service.http.problems import Refused
from foldin.settings import Settings
from foldin.store import notes

KEY_NOTE = "api key"
LOOPBACK_HOST = re.compile(rb"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)


class Permission(IntEnum):
    NONE = 0
    RANKINGS = 1
    EVERYTHING = 2


class Caller(NamedTuple):
    """Who sent a request."""

    permission: Permission
    headers: Headers


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _digest(key: bytes) -> bytes:
    """All digests have one length, so the time that a comparison takes does not reveal a key's length."""
    return hashlib.sha256(key).digest()


class Access:
    def __init__(self, settings: Settings) -> None:
        self._api_key, self._read_key = (
            _digest(key.get_secret_value().strip().encode()) if key else b""
            for key in (settings.api_key, settings.read_key)
        )
        self._keyless = not (self._api_key or self._read_key) and is_loopback(settings.host)
        self._origins = {origin.encode() for origin in settings.cors_origins}

    @property
    def lacks_key(self) -> bool:
        return not (self._keyless or self._api_key)

    def share_key(self, conn: Connection) -> tuple[bytes, str | None]:
        """The digest of the key that all replicas share, and the key itself if this call made it."""
        key = secrets.token_urlsafe(32)
        made = notes.put_note(conn, KEY_NOTE, _digest(key.encode()).hex(), replace=False)
        return bytes.fromhex(notes.get_note(conn, KEY_NOTE)), key if made else None

    def adopt_key(self, digest: bytes, made: str | None) -> None:
        self._api_key = digest
        if made:
            print(
                f"foldin made an API key. It is shown only now; FOLDIN_API_KEY replaces it.\nAPI key: {made}",
                flush=True,
            )

    def check(self, headers: Headers, needs: Permission) -> Caller:
        if self._keyless:
            self._check_local(headers, needs)
            return Caller(Permission.EVERYTHING, headers)
        permission = needs if needs is Permission.NONE else self._permission(headers)
        if permission < needs:
            raise Refused(403, "the read key may only ask for rankings; use the API key", "Authorization")
        return Caller(permission, headers)

    def _permission(self, headers: Headers) -> Permission:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not key:
            raise Refused(401, "send a key, in the header 'Authorization: Bearer KEY'", "Authorization")
        sent = _digest(key.strip())
        everything, rankings = compare_digest(sent, self._api_key), compare_digest(sent, self._read_key)
        if everything or rankings:
            return Permission.EVERYTHING if everything else Permission.RANKINGS
        if self.lacks_key:
            raise Unavailable("foldin is starting: it waits for the database, which holds its key")
        raise Refused(401, "the key is not valid", "Authorization")

    def _check_local(self, headers: Headers, needs: Permission) -> None:
        """Any web page can make a browser call loopback, under its own site's name too (DNS rebinding)."""
        host = headers.get(b"host", b"")
        if not LOOPBACK_HOST.fullmatch(host):
            message = "with no key set, foldin answers only to localhost or 127.0.0.1; set FOLDIN_API_KEY"
            raise Refused(403, message, "Host")
        if origin := headers.get(b"origin"):
            allowed = origin == b"http://" + host or origin in self._origins or b"*" in self._origins
        else:  # An image or a script tag sends no origin, yet learns whether the answer was an error.
            allowed = needs is Permission.NONE or not headers.get(b"sec-fetch-site", b"").endswith(b"-site")
        if not allowed:
            raise Refused(
                403, "pages of other origins may call foldin only if cors_origins lists them", "Origin"
            )
