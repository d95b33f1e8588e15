"""The public key's rate limit: a token bucket for each client's address."""

import math
import time
from collections import OrderedDict
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from foldin import limits
from foldin.errors import Refused

MOST_CLIENTS = 100_000
MOST_PROXIES = 8
# Where proxies live: loopback, private, link-local and carrier-grade NAT addresses.
INTERNAL = [
    ip_network(network)
    for network in (
        *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "100.64.0.0/10"),
        *("::1/128", "fc00::/7", "fe80::/10"),
    )
]


def _address(text: str) -> IPv4Address | IPv6Address:
    """Some proxies add a port, as in `192.0.2.1:4711` and `[2001:db8::1]:4711`."""
    host = text.partition(":")[0] if text.count(":") == 1 else text.removeprefix("[").partition("]")[0]
    address = ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(4_096)
def _client_at(text: str) -> tuple[str, bool]:
    """Names the client at an address, and says whether it may be a proxy. An IPv6 client owns a whole /64."""
    try:
        address = _address(text)
    except ValueError:
        return "unknown", False
    name = str(address) if address.version == 4 else address.packed[:8].hex()
    return name, any(address in network for network in INTERNAL)


def client_of(peer: str, forwarded_for: str) -> str:
    """Each proxy appends its own peer to X-Forwarded-For, so only what internal ones added can be trusted."""
    client, internal = _client_at(peer)
    for hop in reversed(forwarded_for.rsplit(",", MOST_PROXIES) if forwarded_for else ()):
        if not internal:
            break
        client, internal = _client_at(hop.strip()[:64])
    return client


class RateLimiter:
    def __init__(self) -> None:
        # When each client's bucket will be full again. The client seen longest ago is first.
        self._full_at: OrderedDict[str, float] = OrderedDict()

    def check(self, client: str) -> None:
        room = (limits.PUBLIC_BURST - 1) / limits.PUBLIC_RATE
        if (wait := self._full_at.get(client, -math.inf) - time.monotonic() - room) > 0:
            message = f"this address is over the public key's limit of {limits.PUBLIC_RATE} a second"
            raise Refused(429, message, retry_after=math.ceil(wait))

    def spend(self, client: str, cost: int) -> None:
        """A cost that is known only afterwards may leave the bucket in debt."""
        start = max(self._full_at.pop(client, -math.inf), time.monotonic())
        self._full_at[client] = start + cost / limits.PUBLIC_RATE
        if len(self._full_at) > MOST_CLIENTS:
            self._full_at.popitem(last=False)
