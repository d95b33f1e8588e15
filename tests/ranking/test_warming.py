import gc
import subprocess
import sys
from pathlib import Path

import numpy as np

from foldin.arrays import packing
from foldin.arrays.keys import USERS
from foldin.data.changes import DeleteItems, DeleteUser, Learned, MergeUsers, PutItems, PutUsers
from foldin.model import Patch, Rows
from foldin.ranking import answers
from foldin.schemas.queries import RecommendFeaturesQuery, SimilarFeaturesQuery
from foldin.snapshot import Snapshot
from tests.ranking.shops import apply, ask, interactions, planted_shop, trained

SUBJECTS = [
    {"user_id": "u1"},
    {"user_id": "u2", "exclude_seen": ["view"], "item_ids": ["i1", "gone"]},
    {"user": {"features": {"town": "Leeds"}}},
    {"item_id": "i1"},
    {"item": {"features": {"group": "g1"}, "vector": [1.0, 2.0]}},
    {},
    {"ranking": "together", "user_id": "u1", "item_ids": ["i1", "i2"]},
    {"ranking": "again", "user_id": "u1", "types": ["view"]},
    {"ranking": "popular", "user_id": "u1", "types": ["view"]},
    {"ranking": "trending", "days": 0.001},
]
RULES = [
    {"n": 100, "exclude": ["i5"], "fields": ["*"]},
    {"exact": True, "explain": True, "diversity": 0.1},
    {"filter": {"id": {"$gt": "i5"}, "stock": {"$lt": 5}, "brand": {"$gte": "a"}}},
    {"candidates": ["i1", "i2"], "boost": [{"filter": {"brand": "a"}, "by": 2}]},
    {"max_per": {"group": 1}, "boost": [{"filter": {"brand": "a"}, "by": 2}]},
]


def signatures():
    kernels = (found for found in gc.get_objects() if type(found).__name__ == "CPUDispatcher")
    return {f"{k.py_func.__module__}.{k.py_func.__name__}{s}" for k in kernels for s in k.signatures}


def changes(snapshot):
    users, width = USERS.keys(["u2", "u3", "u4"]), snapshot.scorer.dim + 1
    learned = [
        Rows(table.keys[:2], np.ones((2, width), np.float32))
        for table in (snapshot.corpus.items, snapshot.corpus.features, snapshot.corpus.users)
    ]
    patch = packing.dumps(Patch(*learned, snapshot.corpus.items.keys[:9]))
    return [
        PutItems(
            [{"id": f"i{k}", "features": {"group": "g1"}, "vector": [k, 1.0]} for k in range(1_900, 2_300)]
        ),
        PutUsers(users[:1], [{"id": "u2", "features": {"town": "Leeds"}}]),
        interactions([("u2", "i7"), ("new", "unlisted")]),
        MergeUsers(users[1:2], int(users[0])),
        DeleteUser(users[2:]),
        DeleteItems(["i9"]),
        Learned(snapshot.generation, np.frombuffer(patch, np.uint8)),
    ]


def serve_everything(paths):
    answers.warm_up()
    warmed = signatures()
    for path in paths:
        snapshot = packing.loads(Snapshot, Path(path).read_bytes())
        for _ in range(2):
            for subject in SUBJECTS:
                for rule in RULES:
                    ask(snapshot, **subject, **rule)
            answers.rank(snapshot, SimilarFeaturesQuery(feature="group:g1", field="group"))
            answers.rank(snapshot, RecommendFeaturesQuery(user_id="u1"))
            answers.rank(snapshot, RecommendFeaturesQuery(item_id="i1"))
            apply(snapshot, *changes(snapshot))
    assert len(warmed) > 10
    assert signatures() == warmed, signatures() - warmed


def test_no_request_or_change_needs_a_kernel_that_warming_up_left_out(tmp_path):
    records, events = planted_shop(2_000, users=100)
    for loss, dim in (("softmax", 16), ("bpr", 8)):
        snapshot = trained(list(records.values()), events, index_from=1, loss=loss, dim=dim, epochs=1)
        (tmp_path / loss).write_bytes(packing.dumps(snapshot))
    code = f"import sys, {__name__} as test; test.serve_everything(sys.argv[1:])"

    fresh = subprocess.run([sys.executable, "-c", code, *tmp_path.iterdir()], capture_output=True, text=True)

    assert fresh.returncode == 0, fresh.stderr
