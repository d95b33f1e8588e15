"""Checks a request's key. While no key is set, only programs and pages of this machine are answered."""

import hashlib
import ipaddress
import re
import secrets
from base64 import b64decode
from contextlib import suppress
from enum import Enum, IntEnum
from hmac import compare_digest
from typing import NamedTuple

from sqlalchemy import Connection
from starlette.types import Scope

from foldin.errors import Refused, Unavailable
from foldin.service.http.bodies import Headers
from foldin.service.overload.rates import RateLimiter, client_of
from foldin.settings import Settings
from foldin.store import notes

KEY_NOTE = "api key"
LOOPBACK_HOST = re.compile(rb"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)


class Key(IntEnum):
    NONE = 0
    PUBLIC = 1
    READ = 2
    API = 3


class Permission(Enum):
    """What a route needs, as the keys that grant it."""

    NONE = tuple(Key)
    EVENTS = (Key.API, Key.PUBLIC)
    PLACEMENTS = (Key.API, Key.READ, Key.PUBLIC)
    RANKINGS = (Key.API, Key.READ)
    EVERYTHING = (Key.API,)

    def __init__(self, *keys: Key) -> None:
        self.keys = keys


class Caller(NamedTuple):
    """Who sent a request. `client` is the address that a rate limit counts by, where one applies."""

    key: Key
    client: str = ""


CALLERS = {key: Caller(key) for key in Key}
ONLY = {
    Key.READ: "the read key may only ask for rankings; use the API key",
    Key.PUBLIC: "the public key may only send events to /v1 and ask for the rankings of public placements",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _digest(key: bytes) -> bytes:
    """All digests have one length, so the time that a comparison takes does not reveal a key's length."""
    return hashlib.sha256(key).digest()


def _sent_key(authorization: bytes) -> bytes:
    """Segment's clients send their key as the user name of Basic authentication."""
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return b64decode(credentials).removesuffix(b":")
    return credentials.strip() if scheme.lower() == b"bearer" else b""


class Access:
    def __init__(self, settings: Settings) -> None:
        keys = {Key.API: settings.api_key, Key.READ: settings.read_key, Key.PUBLIC: settings.public_key}
        self._digests = {
            key: _digest(secret.get_secret_value().strip().encode()) for key, secret in keys.items() if secret
        }
        self._keyless = not self._digests and is_loopback(settings.host)
        self._origins = {origin.encode() for origin in settings.cors_origins}
        self.rates = RateLimiter()

    @property
    def lacks_key(self) -> bool:
        return not (self._keyless or Key.API in self._digests)

    def share_key(self, conn: Connection) -> tuple[bytes, str | None]:
        """The digest of the key that all replicas share, and the key itself if this call made it."""
        key = secrets.token_urlsafe(32)
        made = notes.put_note(conn, KEY_NOTE, _digest(key.encode()).hex(), replace=False)
        return bytes.fromhex(notes.get_note(conn, KEY_NOTE)), key if made else None

    def adopt_key(self, digest: bytes, made: str | None) -> None:
        self._digests[Key.API] = digest
        if made:
            print(
                f"foldin made an API key. It is shown only now; FOLDIN_API_KEY replaces it.\nAPI key: {made}",
                flush=True,
            )

    def check(self, scope: Scope, headers: Headers, needs: Permission) -> Caller:
        """A caller who sends events may have no key yet. The route then finds it in the body."""
        if self._keyless:
            self._check_local(headers, needs)
            return CALLERS[Key.API]
        if needs is Permission.NONE:
            return CALLERS[Key.NONE]
        sent = _sent_key(headers.get(b"authorization", b""))
        key = self.key_for(sent, needs) if sent or needs is not Permission.EVENTS else Key.NONE
        if key > Key.PUBLIC:
            return CALLERS[key]
        forwarded = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
        client = client_of(scope["client"][0] if scope["client"] else "", forwarded.decode("latin-1"))
        self.rates.check(client)
        if needs is not Permission.EVENTS:  # Those are charged by what their bodies hold.
            self.rates.spend(client, 1)
        return Caller(key, client)

    def key_for(self, sent: bytes, needs: Permission) -> Key:
        """Which key was sent, provided that it grants the permission."""
        if not sent:
            raise Refused(401, "send a key, in the header 'Authorization: Bearer KEY'", "Authorization")
        digest = _digest(sent)
        for key, known in self._digests.items():
            if compare_digest(digest, known):
                if key not in needs.keys:
                    raise Refused(403, ONLY[key], "Authorization")
                return key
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
