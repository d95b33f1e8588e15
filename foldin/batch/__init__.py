"""Work on every user or item at once, in this process, in several, or on a Dask cluster."""

from foldin.batch.mapping import Mapper
from foldin.batch.scheduling import mapper

__all__ = ["Mapper", "mapper"]
