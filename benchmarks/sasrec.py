"""RecTools' SASRec on the next-item tasks of `benchmarks.relevance`, within a limit on its training time.

RecTools needs NumPy 1, which foldin cannot use. So this file imports nothing of foldin's, and runs by itself:

    uv run --no-project --with 'rectools[torch]' benchmarks/sasrec.py DIR/movielens-1m/sequences.txt.gz 600
"""

import argparse
import gzip
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning import Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel

MOST_QUERIES = 10_000


def dataset(histories: list[list[int]], hidden: int) -> Dataset:
    """Each user's items but for the last `hidden`."""
    rows = [
        (user, item, at) for user, items in enumerate(histories) for at, item in enumerate(items[:-hidden])
    ]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "datetime"])
    return Dataset.construct(events.assign(datetime=pd.to_datetime(events.datetime, unit="s"), weight=1.0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, help="a line of item numbers for each user, oldest first")
    parser.add_argument("seconds", type=float, help="how long it may train")
    given = parser.parse_args()
    lines = gzip.decompress(given.sequences.read_bytes()).decode().splitlines()
    histories = [list(map(int, line.split())) for line in lines]
    limit = timedelta(seconds=given.seconds)
    # These are smaller than the defaults, so that a CPU gets through more epochs in the time.
    model = SASRecModel(
        n_factors=64,
        n_heads=1,
        session_max_len=int(min(np.quantile(list(map(len, histories)), 0.95), 100)),
        lr=0.003,
        get_trainer_func=lambda: Trainer(
            max_epochs=-1, max_time=limit, logger=False, enable_checkpointing=False, enable_progress_bar=False
        ),
    )
    began = time.process_time()
    model.fit(dataset(histories, 2))
    print(f"{model.fit_trainer.current_epoch} epochs in {time.process_time() - began:.0f} CPU seconds")
    users = np.random.default_rng(0).permutation(len(histories))[:MOST_QUERIES]
    found = model.recommend(
        users, dataset(histories, 1), 10, filter_viewed=True, on_unsupported_targets="ignore"
    )
    hits = found[found.item_id == [histories[user][-1] for user in found.user_id]]
    print(f"NDCG@10: {(1 / np.log2(hits['rank'] + 1)).sum() / len(users):.4f}")


if __name__ == "__main__":
    main()
