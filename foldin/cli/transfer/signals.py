"""Ending a command cleanly."""

import signal
import sys


def unwind_when_terminated() -> None:
    """Make SIGTERM raise, as Ctrl-C does, so that scratch files are removed."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
