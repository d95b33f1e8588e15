"""The fields of all that is stored under a format number. Run this module to record them."""

from pathlib import Path
from typing import get_args

from foldin.arrays import packing
from foldin.data.changes import Change
from foldin.index import Forest, forest
from foldin.model import Patch
from foldin.snapshot import Snapshot
from foldin.store.formats import FORMAT
from foldin.trainer.daemon.checkpoints import Frozen

RECORDED = Path(__file__).with_name("layout.txt")


def classes_in(hint):
    if packing.has_fields(hint):
        yield hint
    for part in packing.stored_fields(hint).values() if packing.has_fields(hint) else get_args(hint):
        yield from classes_in(part)


def describe(title, *roots):
    kinds = {kind for root in roots for kind in classes_in(root)}
    return [title, *sorted(f"  {kind.__name__}: {' '.join(packing.stored_fields(kind))}" for kind in kinds)]


def layout():
    return [
        *describe(f"Format {FORMAT} of the database", Change, Patch, Frozen, Snapshot),
        *describe(f"Format {forest.FORMAT} of a saved forest", Forest),
    ]


def test_the_stored_fields_change_only_with_the_format():
    advice = "If this format was released, raise its number. Then run: python -m tests.released.test_layout"

    assert layout() == RECORDED.read_text().splitlines(), advice


if __name__ == "__main__":
    RECORDED.write_text("\n".join(layout()) + "\n")
