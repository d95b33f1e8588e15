"""`foldin import` and `foldin export`."""

from foldin.cli.transfer.exporting import export_file
from foldin.cli.transfer.importing import import_files

__all__ = ["export_file", "import_files"]
