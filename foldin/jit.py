"""How every kernel is compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would also assume that NaN and infinity never occur, which turns `isnan` off.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
OPTIONS = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"}


def _cache_folder() -> str:
    """Numba notices edits to a kernel's own file only, so the shared helpers name the folder."""
    here = Path(__file__)
    shared = here.read_bytes() + here.with_name("simd.py").read_bytes()
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("foldin")
    return str(Path(root, f"kernels-{hashlib.sha256(shared).hexdigest()[:12]}"))


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile with further Numba options. A kernel may call its own file's helpers and `simd`'s."""

    def decorate(function: Function) -> Function:
        # Numba reads the folder once, when it decorates; other users of Numba keep their own.
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, CACHE_FOLDER
        try:
            return cast(Function, numba.njit(**{"cache": True, **OPTIONS, **options})(function))
        finally:
            numba.config.CACHE_DIR = theirs

    return decorate


CACHE_FOLDER = _cache_folder()
kernel = compiled()
# For functions that only kernels call: no Python wrapper or cache entry, so they compile sooner.
_INLINED = {"cache": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
helper = compiled(**_INLINED)
# For code that allocates nothing. Counting references to many arrays can double its time.
bare_kernel = compiled(_nrt=False)
bare_helper = compiled(_nrt=False, **_INLINED)
