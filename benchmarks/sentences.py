"""New items known only by a sentence embedding of their name: the learned projection beside plain cosine.

python -m benchmarks.sentences --data DIR

Downloads all-MiniLM-L6-v2 (sentence-transformers, Apache 2.0) in Xenova's ONNX build.
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy import sparse
from tokenizers import Tokenizer

from benchmarks.report import Row, options, publish
from benchmarks.shops import Shop, retail
from foldin.arrays import Array
from foldin.index import top_n
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.learner import Learner
from foldin.trainer.fit.validation.holdout import Holdout
from foldin.trainer.fit.validation.metrics import Evaluation, list_metrics, measure
from foldin.trainer.quality.evaluation import QUESTIONS, set_aside

MODEL = "Xenova/all-MiniLM-L6-v2"


def embedded(sentences: list[str]) -> Array:
    """The mean of each sentence's token states, at length one."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    one_thread = onnxruntime.SessionOptions()  # a name is too short to share out
    one_thread.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), one_thread)

    def summed(sentence: str) -> Array:
        ids = np.array([encode(sentence).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, inputs)[0][0].sum(axis=0)

    vectors = np.array([summed(sentence) for sentence in sentences])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def cosine_ndcg(holdout: Holdout) -> float:
    """Ranks new items by their cosine with the mean of the user's items."""
    questions, allowed = holdout.cases()["new items"]
    seen, vectors = (
        questions.seen(holdout.corpus),
        holdout.corpus.item_vectors.of(np.arange(len(holdout.corpus.items))),
    )
    pasts = sparse.csr_array(
        (np.ones(len(seen.indices)), seen.indices, seen.bounds), (len(questions), len(vectors))
    )
    best, _ = top_n(pasts @ vectors, vectors, 10, metric="cosine", allowed=allowed)
    return float(list_metrics(questions.relevant.contains(best), questions.relevant.lengths)[:, 0].mean())


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    items, likes = retail(arguments.data)
    vectors = embedded([item["text"] for item in items]).tolist()
    described = [{"id": item["id"], "vector": vector} for item, vector in zip(items, vectors, strict=True)]
    corpus = Shop(described, likes).corpus()
    rows: list[Row] = []
    for seed in range(arguments.splits):
        holdout = set_aside(corpus, QUESTIONS, seed)
        scorer = Learner.fit(holdout.corpus, ModelSettings(seed=seed)).scorer()
        ours, plain = (
            measure(Evaluation(holdout, scorer, 10))["new items"]["model"]["ndcg"],
            cosine_ndcg(holdout),
        )
        rows.append({"split": seed, "foldin": ours, "plain cosine": plain, "ratio": ours / plain})
    publish(
        arguments.out,
        "sentences",
        {"NDCG@10 of Online Retail's new items, from their names' embeddings": rows},
    )


if __name__ == "__main__":
    main()
