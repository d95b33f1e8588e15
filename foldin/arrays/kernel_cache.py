"""Where compiled kernels are kept between runs.

Numba notices edits to a kernel's own file only. A kernel also contains the helpers and constants that it
imports, so here its folder is named by a hash of all the source that it can depend on.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import platformdirs

ROOT = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("foldin"), "kernels")
IMPORT = re.compile(r"^from (foldin[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def make_cache_root() -> bool:
    """Whether kernels can be cached. If not, as with a read-only home, each process compiles its own."""
    with suppress(OSError):
        ROOT.mkdir(parents=True, exist_ok=True)
    return os.access(ROOT, os.W_OK | os.X_OK)


@cache
def _source(module: str) -> str:
    return Path(str(sys.modules[module].__file__)).read_text(encoding="utf-8")


def _imported_modules(module: str) -> Iterator[str]:
    for package, names in IMPORT.findall(_source(module)):
        # A name is either a submodule or something that the package itself provides.
        for name in re.findall(r"\w+", names):
            yield f"{package}.{name}" if f"{package}.{name}" in sys.modules else package


def _passes_code_on(module: str) -> bool:
    """Whether compiled code can reach a kernel through this module: it has helpers or re-exports names."""
    return "foldin.arrays.jit" in _source(module) or hasattr(sys.modules[module], "__all__")


@cache
def _folder(module: str) -> Path:
    found, waiting = {module}, [module]
    while waiting:
        new = set(_imported_modules(waiting.pop())) - found
        found |= new
        waiting += filter(_passes_code_on, new)
    digest = hashlib.sha256("".join(map(_source, sorted(found))).encode())
    return ROOT / f"{module}-{digest.hexdigest()[:16]}"


class SourceLocator:
    """A cache locator, with the methods that Numba's `CACHE_LOCATOR_CLASSES` setting asks for."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._folder, self._line = _folder(function.__module__), function.__code__.co_firstlineno
        self._py_file = file  # Numba names it in warnings

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Self:
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def ensure_cache_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return self._folder.name

    def get_disambiguator(self) -> str:
        return str(self._line)
