"""An online recommendation service built on feature embeddings."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foldin.client import Client, RequestFailed

__all__ = ["Client", "RequestFailed"]


def __getattr__(name: str) -> Any:
    """Imported on first use, because every command imports this package and most need no client."""
    if name not in __all__:
        raise AttributeError(f"module 'foldin' has no attribute {name!r}")
    from foldin import client

    return getattr(client, name)
