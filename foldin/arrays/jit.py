"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from foldin.arrays.kernel_cache import SourceLocator, make_cache_root

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would also assume that NaN and infinity never occur, which turns `isnan` off.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
OPTIONS = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"}


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile with further Numba options. A kernel may use whatever its module imports from foldin."""

    def decorate(function: Function) -> Function:
        # Numba reads this setting only while it decorates, so other users of Numba keep their own.
        theirs = numba.config.CACHE_LOCATOR_CLASSES
        numba.config.CACHE_LOCATOR_CLASSES = f"{SourceLocator.__module__}.{SourceLocator.__name__}"
        try:
            return cast(Function, numba.njit(**{"cache": CAN_CACHE, **OPTIONS, **options})(function))
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = theirs

    return decorate


CAN_CACHE = make_cache_root()
kernel = compiled()
# For functions that only kernels call: no Python wrapper or cache entry, so they compile sooner.
_INLINED = {"cache": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
helper = compiled(**_INLINED)
# For code that allocates nothing. Counting references to many arrays can double its time.
bare_kernel = compiled(_nrt=False)
bare_helper = compiled(_nrt=False, **_INLINED)
