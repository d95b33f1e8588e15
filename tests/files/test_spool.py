import numpy as np
import polars as pl

from foldin.files.load import spool


def test_parts_are_small_and_ordered_and_keep_each_key_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "PART_BYTES", 40_000)
    rng = np.random.default_rng(0)
    crowded = rng.integers(0, 1_000, 10_000)  # all in one bucket, which must be split
    keys = np.concatenate([rng.integers(-(2**63), 2**63, 5_000), crowded, [-(2**63), 2**63 - 1]])
    rows = pl.DataFrame({spool.PARTITION_KEY: rng.permutation(keys)}).with_row_index()
    parked = spool.Spool(tmp_path)
    for some in rows.iter_slices(4_000):
        parked.add(some)

    parts = [part.sort(spool.PARTITION_KEY, maintain_order=True) for part in parked.parts()]

    assert max(part.estimated_size() for part in parts) <= 40_000
    assert pl.concat(parts).equals(rows.sort(spool.PARTITION_KEY, "index"))
    assert sum(part[spool.PARTITION_KEY].n_unique() for part in parts) == rows[spool.PARTITION_KEY].n_unique()
