"""Settings for the memory of a process that does bulk work."""

import ctypes
import gc


def collect_rarely() -> None:
    """Run the garbage collector less often. In bulk work it takes a fifth of the time and finds nothing."""
    gc.set_threshold(50_000)


def release_memory() -> None:
    """glibc keeps what threads have freed, so without this a process would only ever grow."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
