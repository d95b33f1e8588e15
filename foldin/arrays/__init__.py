"""Flat arrays and the tools for them: growth in place, ragged rows, keys, compilation and serialisation."""

from foldin.arrays.dense import NO_ROWS, Array, append_rows, empty, grow_to, inverse_lengths, spans, with_room

__all__ = ["NO_ROWS", "Array", "append_rows", "empty", "grow_to", "inverse_lengths", "spans", "with_room"]
