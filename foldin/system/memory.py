"""The memory of processes that do bulk work."""

import ctypes
import gc
import os
from contextlib import suppress

PROCESS_MRELEASE = 448  # the number of this system call, since Linux 5.15


def collect_rarely() -> None:
    """Run the garbage collector less often. In bulk work it takes a fifth of the time and finds nothing."""
    gc.set_threshold(50_000)


def release_memory() -> None:
    """glibc keeps what threads have freed, so without this a process would only ever grow."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def release_memory_of(killed_pid: int) -> None:
    """Free a killed process's memory. At the lowest priority, it could take minutes to do that itself."""
    if pidfd_open := getattr(os, "pidfd_open", None):
        with suppress(OSError):
            process = pidfd_open(killed_pid)
            ctypes.CDLL(None).syscall(*map(ctypes.c_long, (PROCESS_MRELEASE, process, 0)))
            os.close(process)
