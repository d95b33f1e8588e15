"""Import and export: CSV and its relatives, JSON Lines and Parquet."""

from foldin.files.importing import import_files
from foldin.files.options import Options
from foldin.files.report import Refused, Report

__all__ = ["Options", "Refused", "Report", "import_files"]
