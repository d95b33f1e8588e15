"""Columns that are too long to hold in memory. They are written to temporary files, and mapped from there."""

import mmap
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import Lock
from weakref import WeakSet

import numpy as np

from foldin.arrays import Array
from foldin.errors import Unavailable

IN_MEMORY = 2**24  # bytes; a longer column goes to a file
# Linux caches a file in folios as large as the writes, and maps a whole folio when one byte of it is read.
WRITE_BYTES = 2**16

_mappings: WeakSet[mmap.mmap] = WeakSet()
_mappings_lock = Lock()


def release_pages() -> None:
    """Give back the memory of all spilled columns. They stay valid, and are paged in again when read."""
    with _mappings_lock:
        for mapping in _mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


class Spill:
    """Columns that are appended to, and then read once. With no `folder`, they stay in memory."""

    def __init__(self, blank: Iterable[Array], folder: Path | None, files: ExitStack) -> None:
        self._folder, self._dtypes = folder, [column.dtype for column in blank]
        limit, directory = (IN_MEMORY, str(folder)) if folder else (0, None)  # 0 is no limit
        self._files = [
            files.enter_context(SpooledTemporaryFile(limit, dir=directory))  # noqa: SIM115
            for _ in self._dtypes
        ]
        self.length = 0

    def append(self, columns: Iterable[Array]) -> None:
        for file, column in zip(self._files, columns, strict=True):
            data = column.view(np.uint8).data
            for start in range(0, len(data), WRITE_BYTES):
                file.write(data[start : start + WRITE_BYTES])
        self.length += len(column)

    def read(self) -> list[Array]:
        return list(map(self._column, self._files, self._dtypes))

    def _column(self, file: SpooledTemporaryFile[bytes], dtype: np.dtype[np.generic]) -> Array:
        with file:
            size = file.tell()
            file.seek(0)
            if not self._folder or size <= IN_MEMORY:
                column = np.empty(self.length, dtype)
                file.readinto(column.view(np.uint8).data)
                return column
            # The mapping is shared, because releasing the pages of a private one would undo writes to it.
            file.flush()
            mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_WRITE)
        with _mappings_lock:
            _mappings.add(mapping)
        return np.ndarray(self.length, dtype, mapping)


@contextmanager
def spills(folder: Path | None, *blanks: Iterable[Array]) -> Iterator[list[Spill]]:
    """One spill for each set of empty columns. The files have no names, so a crash leaves none behind."""
    try:
        with ExitStack() as files:
            if folder:
                folder.mkdir(0o700, parents=True, exist_ok=True)
            yield [Spill(blank, folder, files) for blank in blanks]
    except OSError as error:
        raise Unavailable(f"cannot write temporary files in {folder}: {error.strerror}") from error
