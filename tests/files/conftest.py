import itertools

import orjson
import pytest

from foldin.files import Options, import_files
from foldin.files.export.exporting import export_records


class Shop:
    """One database, filled and read through files."""

    def __init__(self, engine, settings, folder):
        self.engine, self._settings, self.folder = engine, settings, folder
        self._numbers = itertools.count()

    def file(self, content, name="rows.csv"):
        path = self.folder / f"{next(self._numbers)}-{name}"
        if isinstance(content, list):
            path, content = path.with_suffix(".jsonl"), b"\n".join(map(orjson.dumps, content))
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def load(self, kind, *files, progress=lambda *_: None, **options):
        """Each file is a path, its content, or a list of records."""
        paths = [self.file(file) if isinstance(file, str | bytes | list) else file for file in files]
        return import_files(self.engine, self._settings, kind, paths, Options(**options), progress)

    def save(self, kind, name):
        export_records(self.engine, kind, self.folder / name)
        return self.folder / name

    def stored(self, kind):
        return [orjson.loads(line) for line in sorted(self.save(kind, "all.jsonl").read_bytes().splitlines())]


@pytest.fixture
def shop(engine, settings, tmp_path):
    return Shop(engine, settings, tmp_path)
