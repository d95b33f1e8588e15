"""Keys within nested objects as columns, named by paths such as `properties.product_id`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from foldin.files.read.table import Cells, Chunk, DerivedTable, Table, as_list, gather


def _look_up(value: Any, steps: Sequence[str]) -> Any:
    """A number picks one member of a list. Any other step is taken in each member, and gives a list."""
    for at, step in enumerate(steps):
        if isinstance(value, dict):
            value = value.get(step)
        elif not isinstance(value, list):
            return None
        elif step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        else:
            return [_look_up(member, steps[at:]) for member in value if isinstance(member, dict)]
    return value


def _one_row_per_member(chunk: Chunk, path: str, keep_empty: bool) -> Chunk:
    """Repeat each row for each member of its list at `path`, as an order is for each of its lines."""
    lengths = [len(cell) if isinstance(cell, list) else 1 for cell in chunk.cells[path]]
    places = [(row, at) for row, length in enumerate(lengths) for at in range(max(length, keep_empty))]
    rows, parent = [row for row, _ in places], path.partition(".")[0] + "."
    cells: dict[str, Cells] = {}
    for name, column in chunk.cells.items():
        cells[name] = gather(column, rows)
        if name.startswith(parent):
            cells[name] = [
                (cell[member] if cell else None)
                if isinstance(cell, list) and len(cell) == lengths[row]
                else cell
                for cell, (row, member) in zip(cells[name], places, strict=True)
            ]
    lines = chunk.lines.gather(rows) if rows else chunk.lines.clear()
    return replace(
        chunk, lines=lines, cells=cells, objects=None, dropped=chunk.dropped + len(lengths) - len(set(rows))
    )


def with_paths(
    table: Table, paths: Sequence[str], row_path: str | None = None, keep_empty: bool = False
) -> Table:
    """Add a column for each path that leads to a value.

    Each member of a list on `row_path` is a row. An empty list gives none, or with `keep_empty` a blank one.
    """
    paths = [path for path in paths if "." in path and path not in table.names]
    if not paths or not table.typed:
        return table
    found: set[str] = set()

    def add_columns(chunk: Chunk) -> Chunk:
        cells = dict(chunk.cells)
        for path in paths:
            top, *steps = path.split(".")
            if top in chunk.cells:
                values = [_look_up(cell, steps) for cell in as_list(chunk.cells[top])]
                # A path that never leads to a value is a mistake, and is reported as a missing column.
                if path in found or any(value is not None for value in values):
                    found.add(path)
                    cells[path] = values
        chunk = replace(chunk, cells=cells)
        return _one_row_per_member(chunk, row_path, keep_empty) if row_path in found else chunk

    nested = DerivedTable(table, add_columns, typed=True)
    nested.head()  # This finds the first names.
    return nested
