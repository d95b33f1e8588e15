"""The one place where a failure that is not a bug becomes a message and an exit code."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from foldin.errors import MISTAKE, TRY_AGAIN, FoldinError, Unavailable

OLD_CPU = "Missing required CPU features"


@contextmanager
def explain_errors() -> Iterator[None]:
    # Polars gives this warning as it is imported, just before an illegal instruction ends the process.
    warnings.filterwarnings("error", OLD_CPU, RuntimeWarning)
    try:
        yield
    except Exception as error:
        message, code = _explain(error)
        print(f"foldin: {message}", file=sys.stderr)
        raise SystemExit(code) from None


def _explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, FoldinError):
        return str(error), TRY_AGAIN if isinstance(error, Unavailable) else MISTAKE
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error), MISTAKE
    if isinstance(error, RuntimeWarning) and str(error).startswith(OLD_CPU):
        return (
            "this CPU is too old for the usual build of Polars; install `polars[rtcompat]` beside foldin",
            MISTAKE,
        )

    import psycopg

    cause = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's errors
    if isinstance(cause, psycopg.OperationalError):
        return f"cannot use the database: {cause}", TRY_AGAIN
    if isinstance(cause, psycopg.errors.InsufficientPrivilege | psycopg.errors.ReadOnlySqlTransaction):
        return f"the database refused: {cause.diag.message_primary}", MISTAKE
    raise error
