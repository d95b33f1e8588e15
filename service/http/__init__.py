"""The HTTP layer: access, limits, parsing and errors."""
