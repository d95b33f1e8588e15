"""Training. `Model` works on SciPy matrices, with no database or server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foldin.trainer.matrix.dataset import Dataset
    from foldin.trainer.matrix.splits import random_split
    from foldin.trainer.model import Model

__all__ = ["Dataset", "Model", "random_split"]

_MODULES = {"Dataset": "matrix.dataset", "Model": "model", "random_split": "matrix.splits"}


def __getattr__(name: str) -> Any:
    # Importing a submodule should not load SciPy and every kernel.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"foldin.trainer.{_MODULES[name]}"), name)
