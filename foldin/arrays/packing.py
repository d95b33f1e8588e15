"""Dataclasses of arrays as bytes: a JSON header, then the arrays as they lie in memory.

Loading follows the type hints of the class asked for, so stored bytes never choose what is built. It is
strict: the stored fields must be exactly the class's, so a renamed field can never load as its default.
"""

import dataclasses
import json
import math
import mmap
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar, get_origin, get_type_hints
from uuid import uuid4

import cattrs
import numpy as np

from foldin.arrays import Array, with_room
from foldin.arrays.spill import release_pages
from foldin.errors import UnreadableFormat

T = TypeVar("T")
Read = Callable[[np.dtype[Any], tuple[int, ...], int], Array]

LENGTH_BYTES = 8
CACHE_LINE = 64
PAGE = 2**16  # a multiple of every platform's mapping granularity
# A mapping holds a file descriptor, and sharing a small array between workers gains nothing.
SMALLEST_MAPPED = 2**18
PART_BYTES = 4 * 2**20

_read: ContextVar[Read] = ContextVar("read")
_converter = cattrs.Converter(detailed_validation=False)
_converter.register_structure_hook_func(
    lambda hint: np.ndarray in (hint, get_origin(hint)),
    lambda place, _: _read.get()(np.dtype(place[0]), tuple(place[1]), place[2]),
)
# Records are plain JSON already, and copying them would take longer than writing them.
_converter.register_unstructure_hook_func(lambda hint: hint == dict[str, Any], lambda record: record)
_converter.register_structure_hook_func(lambda hint: hint == dict[str, Any], lambda record, _: record)


def has_fields(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


def stored_fields(kind: Any) -> dict[str, Any]:
    """The name and type of each stored field of a dataclass or a named tuple."""
    hints = get_type_hints(kind)
    if dataclasses.is_dataclass(kind):
        return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}
    return {name: hints[name] for name in kind._fields}


def _field_writer(kind: Any) -> Callable[[Any], dict[str, Any]]:
    hooks = {name: _converter.get_unstructure_hook(hint) for name, hint in stored_fields(kind).items()}
    return lambda value: {name: hook(getattr(value, name)) for name, hook in hooks.items()}


def _field_reader(kind: Any) -> Callable[[Any, Any], Any]:
    hints = stored_fields(kind)
    hooks = {name: _converter.get_structure_hook(hint) for name, hint in hints.items()}

    def read(stored: Any, _: Any) -> Any:
        if (names := stored.keys() if isinstance(stored, dict) else set()) != hooks.keys():
            differences = ", ".join(sorted(names ^ hooks.keys()))
            raise UnreadableFormat(f"the stored {kind.__name__} differs from this foldin's in: {differences}")
        return kind(**{name: hook(stored[name], hints[name]) for name, hook in hooks.items()})

    return read


_converter.register_unstructure_hook_factory(has_fields, _field_writer)
_converter.register_structure_hook_factory(has_fields, _field_reader)


class Extent(NamedTuple):
    offset: int
    data: memoryview


def _rounded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _lay_out(
    value: object, alignment: int, space: Callable[[int], int], as_json: Mapping[str, str] = {}
) -> tuple[list[Extent], int]:
    arrays: list[Extent] = []
    end = 0

    def place(array: Array | np.generic) -> object:
        nonlocal end
        if isinstance(array, np.generic):
            return array.item()
        arrays.append(Extent(end, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data))
        end += _rounded(space(array.nbytes), alignment)
        return [array.dtype.str, array.shape, arrays[-1].offset]

    encode = json.JSONEncoder(default=place, ensure_ascii=False, separators=(",", ":")).encode
    plain = _converter.unstructure(value)
    if as_json:
        members = (f'"{name}":{as_json.get(name) or encode(field)}' for name, field in plain.items())
        header = f"{{{','.join(members)}}}".encode()
    else:
        header = encode(plain).encode()
    head = len(header).to_bytes(LENGTH_BYTES, "little") + header
    start = _rounded(len(head), alignment)
    return [Extent(0, memoryview(head)), *(Extent(start + at, data) for at, data in arrays)], start + end


def _build(kind: type[T], header: bytes | memoryview, read: Read) -> T:
    reader = _read.set(read)
    try:
        return _converter.structure(json.loads(bytes(header)), kind)
    finally:
        _read.reset(reader)


def dumps(value: object, as_json: Mapping[str, str] = {}) -> bytes:
    """`as_json` has JSON text for some of the value's fields, which is written in their place."""
    extents, size = _lay_out(value, 8, int, as_json)
    packed = bytearray(size)
    for offset, data in extents:
        packed[offset : offset + len(data)] = data
    return bytes(packed)


def loads(kind: type[T], packed: bytes | memoryview) -> T:
    return _unpack(kind, packed, 8, copy=True)


def _unpack(kind: type[T], packed: bytes | memoryview, alignment: int, copy: bool) -> T:
    end = LENGTH_BYTES + int.from_bytes(packed[:LENGTH_BYTES], "little")

    def read(dtype: np.dtype[Any], shape: tuple[int, ...], offset: int) -> Array:
        array = np.frombuffer(packed, dtype, math.prod(shape), _rounded(end, alignment) + offset).reshape(
            shape
        )
        return array.copy() if copy else array

    return _build(kind, packed[LENGTH_BYTES:end], read)


def parts(extents: Iterable[Extent]) -> Iterator[Extent]:
    """The extents in pieces of a few megabytes. Of a spilled column, one piece is in memory at a time."""
    for offset, data in extents:
        # Writes that are aligned in the file can be cached in huge pages.
        cuts = {0, *range(-offset % PART_BYTES, len(data), PART_BYTES), len(data)}
        for start, stop in pairwise(sorted(cuts)):
            yield Extent(offset + start, data[start:stop])
            release_pages()


def write_extents(file: BinaryIO, extents: Iterable[Extent]) -> None:
    for offset, data in parts(extents):
        file.seek(offset)
        file.write(data)


def save(value: object, path: Path) -> None:
    """Write a compact file for `load`. It is renamed into place, since an older one may be mapped."""
    extents, size = _lay_out(value, CACHE_LINE, int)
    partial = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.truncate(size)
            write_extents(file, extents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(kind: type[T], path: Path) -> T:
    """Map a file that `save` wrote. Its arrays have no room to grow."""
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return _unpack(kind, memoryview(memory), CACHE_LINE, copy=False)


def file_layout(value: object) -> tuple[list[Extent], int]:
    """The parts and size of a sparse file for `open_file`. Its holes are room for the arrays to grow."""
    return _lay_out(value, PAGE, with_room)


def map_span(file: BinaryIO, start: int, length: int) -> mmap.mmap:
    """Map part of a file copy-on-write, in huge pages where the system has them for files."""
    memory = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_COPY, offset=start)
    if sys.platform == "linux":
        with suppress(OSError):  # Some kernels are built without them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def open_file(kind: type[T], path: Path, *, prefault: bool = False) -> T:
    """Map the file copy-on-write: processes share each page until one of them changes it.

    With `prefault`, every page is mapped now, so that no later read waits for one.
    """
    with path.open("rb") as file:
        header = file.read(int.from_bytes(file.read(LENGTH_BYTES), "little"))
        start = _rounded(file.tell(), PAGE)

        def read(dtype: np.dtype[Any], shape: tuple[int, ...], offset: int) -> Array:
            size, at = math.prod(shape) * dtype.itemsize, start + offset
            if size >= SMALLEST_MAPPED:
                memory = map_span(file, at, with_room(size))
                if prefault:  # Unlike `madvise`, NumPy lets other threads run meanwhile.
                    np.ndarray(size, np.uint8, memory)[::PAGE].sum()
            else:
                memory = mmap.mmap(-1, with_room(size), access=mmap.ACCESS_COPY)
                memory.write(os.pread(file.fileno(), size, at))
            return np.ndarray(shape, dtype, memory)

        return _build(kind, header, read)
