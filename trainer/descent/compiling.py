"""How this package's kernels are compiled."""

import hashlib
from pathlib import Path

from foldin.jit import Function, bare_kernel

_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def package_kernel(function: Function) -> Function:
    """A bare kernel that may call helpers anywhere in this package.

    Numba's cache notices edits to a kernel's own file only, so the package's source names the entry.
    """
    function.__qualname__ += f"_{hashlib.sha256(_SOURCE).hexdigest()[:12]}"
    return bare_kernel(function)
