"""Postgres's binary COPY format, built a column at a time."""

from collections.abc import Mapping, Sequence

import numpy as np
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.store.database import driver

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"
NULL = b"\xff\xff\xff\xff"


def texts(values: Sequence[str], codes: Array) -> Array | None:
    """The column `values[codes]`, in which an empty text is NULL."""
    if not any(values):
        return None
    if len(values) == 1:  # as an import's type often is; a field of fixed size is cheaper to join
        data = np.frombuffer(values[0].encode(), np.uint8)
        return np.broadcast_to(data, (len(codes), len(data)))
    fields = [len(data).to_bytes(4) + data if data else NULL for data in map(str.encode, values)]
    column: Array = np.array(fields, object)[codes]
    return column


def numbers(values: Array, missing: Array) -> Array | None:
    """The column `values`, with NULL wherever `missing` is set."""
    if not missing.any():
        return values
    if missing.all():
        return None
    fields = _packed([values]).astype(object)
    fields[missing] = np.array(NULL, object)
    return fields


def _packed(columns: Sequence[Array], field_count: int | None = None) -> Array:
    """Each row's fields of fixed size as one value of raw bytes, after the field count if that is given."""
    parts: list[Array] = [] if field_count is None else [np.array(field_count, np.int16)]
    for values in columns:
        if values.ndim == 2:
            values = np.ascontiguousarray(values).view(f"V{values.shape[1] * values.itemsize}")[:, 0]
        parts += [np.array(values.itemsize, np.int32), values]
    packed = np.empty(len(columns[0]), [("", part.dtype.newbyteorder(">")) for part in parts])
    for at, part in enumerate(parts):
        packed[f"f{at}"] = part
    return packed.view(f"V{packed.itemsize}")


def copy_rows(
    conn: Connection,
    table: str,
    columns: Mapping[str, Array | None],
    rows: Array | list[int] | slice = slice(None),
) -> None:
    """Append these rows of the columns to a table. At least one column must be of fixed size.

    A column is an array of numbers, a matrix whose rows are stored as bytea, or what `texts` or `numbers`
    returned. One that is None is left NULL.
    """
    present = {name: values[rows] for name, values in columns.items() if values is not None}
    fixed = {name: values for name, values in present.items() if values.dtype != object}
    varying = {name: values for name, values in present.items() if name not in fixed}
    # Joining costs by the piece, so all the fields of fixed size in a row are one piece.
    packed = _packed(list(fixed.values()), len(present))
    pieces = (
        np.stack([packed.astype(object), *varying.values()], axis=1).ravel().tolist() if varying else [packed]
    )
    statement = f"COPY {table} ({', '.join([*fixed, *varying])}) FROM STDIN (FORMAT binary)"
    with driver(conn).cursor().copy(statement) as stream:
        stream.write(b"".join([HEADER, *pieces, TRAILER]))
