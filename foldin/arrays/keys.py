"""Keys: 64-bit hashes that name an id or feature the same way in every process and generation.

The hash is cryptographic, so a visitor cannot craft an id that takes another user's key.
Keys are stored, so this definition is part of the stored format.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from foldin.arrays import Array


class Namespace:
    """One kind of name. Equal text in two namespaces gives unrelated keys."""

    def __init__(self, name: str) -> None:
        self._start = blake2b(digest_size=8, person=name.encode())

    def _digest(self, text: str) -> bytes:
        state = self._start.copy()
        state.update(text.encode())
        return state.digest()

    def key(self, text: str) -> int:
        return int.from_bytes(self._digest(text), "little", signed=True)

    def keys(self, texts: Iterable[str]) -> Array:
        return np.frombuffer(b"".join(map(self._digest, texts)), "<i8").astype(np.int64)


ITEMS = Namespace("item")
USERS = Namespace("user")
ITEM_FEATURES = Namespace("item feature")
USER_FEATURES = Namespace("user feature")
