"""Training. `Model` works on SciPy matrices, with no database or server."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foldin.trainer.model import Model

__all__ = ["Model"]


def __getattr__(name: str) -> Any:
    # Importing a submodule should not load SciPy and every kernel.
    if name == "Model":
        from foldin.trainer.model import Model

        return Model
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
