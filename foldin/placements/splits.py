"""Assigning users to an experiment's variants by a hash, so that replicas agree without talking."""

from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate

from foldin.arrays.keys import Namespace
from foldin.schemas.placements import CONTROL, Variant

EXPERIMENTS = Namespace("experiment")
KEY_RANGE = 2**64


def shares_of(variants: Mapping[str, Variant]) -> dict[str, float]:
    """The control's share, then each variant's in order of name."""
    shares = {name: variants[name]["share"] for name in sorted(variants)}
    return {CONTROL: abs(round(1 - sum(shares.values()), 9))} | shares


class Split:
    """Users are in the middle of experiments that this assigned, so the hash must never change."""

    def __init__(self, placement: str, period: int, variants: Mapping[str, Variant]) -> None:
        shares = shares_of(variants)
        self._names = list(shares)
        self._bounds = [int(total * KEY_RANGE) for total in accumulate(shares.values())][:-1]
        # Multiply-shift hashing. Keys are uniform already, so each experiment only needs its own multiplier.
        self._multiplier = EXPERIMENTS.key(f"{placement}/{period}") | 1
        self._kept: dict[int, str] = {}

    def variant_of(self, user_key: int) -> str:
        return self._kept.get(user_key) or self._hashed(user_key)

    def keep(self, user_key: int, visitor_key: int) -> None:
        """Leave a user in the variant that they had as a visitor."""
        if (variant := self._hashed(visitor_key)) != self._hashed(user_key):
            self._kept[user_key] = variant

    def forget(self, user_key: int) -> None:
        self._kept.pop(user_key, None)

    def _hashed(self, key: int) -> str:
        return self._names[bisect(self._bounds, key * self._multiplier % KEY_RANGE)]
