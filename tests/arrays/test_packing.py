import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

from foldin.arrays import Array, append_rows, grow_to, packing, spans
from foldin.arrays.keytable import MISSING, KeyTable
from foldin.arrays.ragged import Texts
from foldin.errors import UnreadableFormat


@dataclass
class Part:
    table: Array
    limit: float


@dataclass
class Whole:
    parts: dict[str, Part]
    spare: Part | None
    names: list[str]
    scratch: list[int] = field(default_factory=list, init=False)


def write(value, path):
    extents, size = packing.file_layout(value)
    with path.open("wb") as file:
        file.truncate(size)
        for offset, data in extents:
            file.seek(offset)
            file.write(data)
    return path


@pytest.mark.parametrize("rows", [0, 3, 100_000])
def test_nested_dataclasses_come_back_from_bytes_and_from_a_file(rows, tmp_path):
    table = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2)
    whole = Whole({"z": Part(table[::-1], math.inf), "a": Part(table, np.float32(0.5))}, None, ["é"])
    whole.scratch.append(1)

    for back in (
        packing.loads(Whole, packing.dumps(whole)),
        packing.open_file(Whole, write(whole, tmp_path / "f")),
    ):
        assert list(back.parts) == ["z", "a"]
        np.testing.assert_array_equal(back.parts["z"].table, table[::-1], strict=True)
        assert (back.parts["z"].limit, back.parts["a"].limit) == (math.inf, 0.5)
        assert (back.spare, back.names, back.scratch) == (None, ["é"], [])


@dataclass
class Renamed:
    rows: list[int] = field(default_factory=list)
    limit: float = 0


@dataclass
class Extended(Part):
    more: int = 0


class Narrowed(NamedTuple):
    limit: float


@pytest.mark.parametrize(("kind", "odd"), [(Renamed, "rows, table"), (Extended, "more"), (Narrowed, "table")])
def test_a_class_whose_fields_have_changed_is_refused_rather_than_filled_with_defaults(kind, odd):
    with pytest.raises(UnreadableFormat, match=f"in: {odd}$"):
        packing.loads(kind, packing.dumps(Part(np.ones(2), 1)))


def test_a_mapped_array_grows_in_place_and_never_changes_its_file(tmp_path):
    path = write(Part(np.ones(100_000), 0), tmp_path / "f")
    stored = path.read_bytes()
    mapped = packing.open_file(Part, path).table

    longer = grow_to(mapped, 150_000, fill=2)
    longer[0] = 7

    assert mapped[0] == 7
    assert longer.sum() == 7 + 99_999 + 100_000
    assert grow_to(longer, 1_000_000).sum() == longer.sum()
    assert path.read_bytes() == stored


def test_growing_a_slice_leaves_the_array_it_came_from_alone():
    whole = append_rows(np.zeros(0, np.int64), np.arange(10))

    assert grow_to(whole[2:4], 3).tolist() == [2, 3, 0]
    assert whole.tolist() == list(range(10))


def test_spans_list_each_range_in_turn():
    assert spans(np.array([5, 2, 0]), np.array([7, 2, 3])).tolist() == [5, 6, 0, 1, 2]


def test_a_key_table_numbers_keys_as_a_dict_would():
    rng = np.random.default_rng(0)
    pool = rng.integers(-(2**63), 2**63 - 1, 3_000)
    table, expected = KeyTable(), {}

    for size in (0, 1, 5, 200, 2_000, 3):
        keys = rng.choice(pool, size)
        rows, _ = table.add(keys)
        assert rows.tolist() == [expected.setdefault(key, len(expected)) for key in keys.tolist()]

    assert table.find(pool).tolist() == [expected.get(key, MISSING) for key in pool.tolist()]


def test_texts_keep_any_string():
    texts = Texts()
    texts.extend(["007", "", "A/B 1:é"])
    texts.extend([])

    assert (len(texts), texts[2], texts.take(np.array([1, 0]))) == (3, "A/B 1:é", ["", "007"])


@pytest.mark.parametrize(("offset", "length"), [(0, 0), (3, 0), (0, 16), (3, 4), (3, 5), (5, 30)])
def test_parts_cover_an_extent_and_are_cut_at_aligned_offsets(monkeypatch, offset, length):
    monkeypatch.setattr(packing, "PART_BYTES", 8)
    data = bytes(range(length))

    parts = list(packing.parts([packing.Extent(offset, memoryview(data))]))

    assert b"".join(part.data for part in parts) == data
    assert all(part.data[0] == part.offset - offset and len(part.data) <= 8 for part in parts)
    assert all(part.offset % 8 == 0 for part in parts[1:])
