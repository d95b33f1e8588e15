"""Import and export.

A file passes through `read` (bytes to a table of cells), `layouts` (what is known of particular
programs' exports), `infer` (what the cells mean) and `load` (validation and writing). `export` writes files.
"""

from foldin.files.load.importing import import_files
from foldin.files.options import Options
from foldin.files.report import Refused, Report

__all__ = ["Options", "Refused", "Report", "import_files"]
