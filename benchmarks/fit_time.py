"""A full training of the default model, self-tuning included, beside one 30-epoch LightFM WARP fit with tags.

python -m benchmarks.fit_time --data DIR
"""

from collections.abc import Callable
from functools import partial

from lightfm import LightFM

from benchmarks.datasets import pairs, with_ids
from benchmarks.report import Row, options, publish, timed
from benchmarks.shops import SHOPS, feature_matrix
from foldin.data.corpus import Corpus
from foldin.model.events import read_events
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.learner import Learner, warm_up

EPOCHS, DIM = 30, 64


def train(corpus: Corpus, threads: int) -> None:
    """Everything between the stored facts and a model that can serve."""
    Learner.fit(corpus, ModelSettings(), threads).scorer(threads)


def peer_fit(corpus: Corpus, threads: int) -> Callable[[], object]:
    """LightFM gets ids, and those of foldin's features that two or more items share."""
    events = read_events(corpus.histories, timed=False)
    likes = pairs(events.users, events.items, (len(corpus.users), len(corpus.items)))
    features = with_ids(feature_matrix(corpus)[:, corpus.feature_counts > 1].sign())
    model = LightFM(DIM, loss="warp", random_state=0)
    return partial(model.fit, likes.tocoo(), item_features=features, epochs=EPOCHS, num_threads=threads)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    warm_up()
    rows: list[Row] = []
    for name, load in SHOPS.items():
        corpus = load(arguments.data).corpus()
        for threads in arguments.threads:
            ours, theirs = timed(partial(train, corpus, threads)), timed(peer_fit(corpus, threads))
            rows.append(
                {
                    "data": name,
                    "threads": threads,
                    "foldin, s": ours,
                    "LightFM, s": theirs,
                    "share of LightFM's time": ours / theirs,
                }
            )
    publish(arguments.out, "fit_time", {"A full training": rows})


if __name__ == "__main__":
    main()
